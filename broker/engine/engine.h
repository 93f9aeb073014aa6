/* Puts the core behind one lock, and does on its behalf what needs system calls: waking, and keeping time. */
#pragma once

#include <pthread.h>
#include <semaphore.h>

#include "broker/core/core.h"
#include "shared/util/clock.h"

#define ENGINE_TICK MILLISECOND

struct engine {
    pthread_mutex_t lock;
    pthread_cond_t loader_needed; /* it has work, the state changed, or an awaited request ended */
    pthread_cond_t reclaimer_needed;
    struct list errands;                  /* for the janitor */
    struct list updates, changes;         /* for the loader: errands, and admins' commands */
    const struct version_queue *outgoing; /* a version whose last request the loader waits for */
    struct fatal_latch latch;
    pthread_mutex_t isolation; /* held by the one run of the models that are under suspicion */

    struct worker {
        struct engine *engine;
        pthread_t thread;
    } workers[MAX_WORKERS];
    uint32_t worker_count;
    sem_t parking;
    uint32_t parked;
    uint32_t attentive; /* threads that will look at the queues again within microseconds */
    bool has_watcher, has_guest, is_stopping;
    int64_t last_look;

    int timer; /* for the control thread, which calls engine_tick when it fires */
    bool is_ticking;

    struct core core;
};

/* `engine` starts zeroed. Call engine_destroy whatever it returns. */
imux_status engine_init(struct engine *engine, const struct config *config, struct status_page *page,
                        imux_error *error);
void engine_destroy(struct engine *engine);

void engine_lock(struct engine *engine);

/* Also does what the core has asked for meanwhile: wakes clients, workers, the janitor and the loader. */
void engine_unlock(struct engine *engine);

/* With the lock held. True if the caller must post `parking`, once it has unlocked. */
bool engine_unpark_if(struct engine *engine, bool needed);

/* Enforces deadlines, and makes up for a job that was expected to be short and is not. */
void engine_tick(struct engine *engine);

/* Changes the state and tells the loader. Call with the lock held. Nothing goes backwards. */
void engine_advance(struct engine *engine, enum broker_state state);

/* Takes no more requests, and stops once the present ones have ended. Call with the lock held. */
void engine_drain(struct engine *engine);

/* Makes the broker Failed if a fatal error has been recorded. Call with the lock held. */
void engine_heed_latch(struct engine *engine);

static inline bool engine_is_watching(const struct engine *engine)
{
    return engine->core.watched.count > 0;
}

static inline bool engine_has_work(const struct engine *engine)
{
    return engine->core.scheduler.backlog > 0;
}
