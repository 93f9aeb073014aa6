/*
 * The threads that run jobs. A worker takes a batch from the scheduler, runs it outside the lock, and
 * finishes it. One idle worker polls the rings, and the others sleep.
 */
#pragma once

#include "broker/engine/engine.h"

/* The engine's lock guards it. It starts zeroed but for `engine`. */
struct worker_pool {
    struct engine *engine;
    uint32_t count;
    bool has_poller, has_inline_thread, is_stopping;
    struct worker {
        struct worker_pool *pool;
        pthread_t thread;
    } workers[MAX_WORKERS];
};

/* Starts more threads until there are `count`, unless the pool has been stopped. Only the loader calls it. */
imux_status workers_start(struct worker_pool *pool, uint32_t count, imux_error *error);

/* Waits for the jobs that are running. */
void workers_stop(struct worker_pool *pool);

/*
 * Inline execution, for the thread that has just admitted a record and holds the lock. If no worker is awake,
 * it runs the jobs that take less time than waking one.
 */
void workers_run_inline(struct worker_pool *pool);

/* Whether a job that became ready now would have to wait for a worker. With the lock held. */
static inline bool workers_are_all_busy(const struct worker_pool *pool)
{
    return pool->engine->parking.count == 0 && !pool->has_poller;
}
