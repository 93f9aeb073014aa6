/*
 * Puts the core behind one lock, and carries out its effects: it wakes clients and threads, interrupts runs,
 * and keeps time. The lock is never held while a model runs.
 */
#pragma once

#include <pthread.h>
#include <semaphore.h>

#include "broker/engine/polling.h"

/* Where the workers that have nothing to do sleep. */
struct parking {
    sem_t semaphore;
    uint32_t count;
};

/* It runs only while something depends on time, so that an idle broker uses no CPU. */
struct ticker {
    int timer; /* the control thread calls engine_tick when it fires */
    bool is_running;
};

/* The reclaimer sweeps only while memory changes hands, so that an idle broker uses no CPU. */
struct sweeping {
    pthread_mutex_t lock; /* held for a sweep, and for pinning. It is taken before the engine's. */
    int64_t due;          /* NEVER while the reclaimer waits for the core's `has_used_memory` */
};

struct engine {
    struct fatal_latch latch; /* needs no lock */

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t
        models_changed; /* for the loader and the updater: a task, a new state, or an idle version */
    pthread_cond_t clients_changed; /* for the reclaimer */
    struct polling polling;
    struct parking parking;
    struct ticker ticker;
    struct sweeping sweeping;
    struct core core;
};

/* `engine` starts zeroed. Call engine_destroy whatever it returns. */
imux_status engine_init(struct engine *engine, const struct config *config, struct status_page *page,
                        imux_error *error);
void engine_destroy(struct engine *engine);

void engine_lock(struct engine *engine);

/* Also carries out the core's effects. */
void engine_unlock(struct engine *engine);

/* Enforces deadlines, and makes up for a job that was expected to be short and is not. It takes the lock. */
void engine_tick(struct engine *engine);

/* Call the rest with the lock held. */

/* Waits for one of the engine's conditions, and may return early. Returns false once the deadline has passed.
 */
bool engine_wait(struct engine *engine, pthread_cond_t *condition, int64_t deadline);

/* Puts a worker to sleep until it is needed. It releases the lock meanwhile. */
void engine_park(struct engine *engine);
void engine_unpark_all(struct engine *engine);

/* Changes the state, unless that would be a step back. */
void engine_advance(struct engine *engine, enum broker_state state);

/* Takes no more requests, so that the broker stops once the present ones have ended. */
void engine_drain(struct engine *engine);

/* Makes the broker Failed if a fatal error has been recorded. */
void engine_check_latch(struct engine *engine);
