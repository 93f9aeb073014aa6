#include "broker/engine/workers.h"

#include <errno.h>

#include "broker/engine/execution.h"
#include "shared/util/error.h"

_Static_assert(THREAD_FIRST_WORKER + MAX_WORKERS <= STATUS_PAGE_THREADS, "each worker needs a status");

/* Called with the lock held, which it releases while the batch runs. Returns the time at its end. */
static int64_t run_job(struct engine *engine, struct thread_status *thread, struct job *job, int64_t now)
{
    struct core *core = &engine->core;
    struct batch batch;
    scheduler_advance(&core->scheduler, now);
    scheduler_start(&core->scheduler, job, &batch);
    batch.running_since = &thread->since;
    polling_begin_batch(&engine->polling, &batch, now);
    engine_unlock(engine);

    now = execution_run_batch(&engine->latch, thread, &batch);

    engine_lock(engine);
    polling_end_batch(&engine->polling, &batch, now);
    if (core_finish_batch(core, &batch, now) < batch.count)
        engine_check_latch(engine);
    if (!list_is_empty(&core->effects.to_wake)) {
        engine_unlock(engine);
        engine_lock(engine);
        now = clock_now();
        polling_note_wakeups(&engine->polling, now);
    }
    return now;
}

static struct job *next_job(struct core *core)
{
    if (!list_is_empty(&core->deadlines))
        core_expire(core, clock_now());
    return scheduler_next(&core->scheduler);
}

/* Returns the time at which it found work or gave up. */
static int64_t poll_for_work(struct worker_pool *pool, struct spinner *spinner, int64_t start)
{
    struct engine *engine = pool->engine;
    pool->has_poller = true;
    spinner_start(spinner, start);
    while (!scheduler_has_work(&engine->core.scheduler) && polling_is_active(&engine->polling) &&
           !pool->is_stopping && polling_continue(&engine->polling, spinner, start)) {
        engine_unlock(engine);
        spinner_relax(spinner);
        engine_lock(engine);
        polling_poll(&engine->polling, spinner->now);
    }
    pool->has_poller = false;
    return spinner->now;
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    struct worker_pool *pool = worker->pool;
    struct engine *engine = pool->engine;
    struct thread_status *thread =
        &engine->core.page->threads[THREAD_FIRST_WORKER + (worker - pool->workers)];
    struct spinner spinner = {0};
    pthread_setname_np(pthread_self(), "imux-worker");
    engine_lock(engine);
    engine->polling.awake++;
    for (int64_t now = clock_now(); !pool->is_stopping;) {
        struct job *job = next_job(&engine->core);
        if (job) {
            now = run_job(engine, thread, job, now);
            if (polling_is_due(&engine->polling, now))
                polling_poll(&engine->polling, now);
        } else if (polling_is_active(&engine->polling) && !pool->has_poller) {
            now = poll_for_work(pool, &spinner, now);
        } else {
            engine_park(engine);
            now = clock_now();
        }
    }
    engine->polling.awake--;
    engine_unlock(engine);
    return NULL;
}

/* One thread at most, so that a job that turns out long leaves nng a thread to receive with. */
void workers_run_inline(struct worker_pool *pool)
{
    struct engine *engine = pool->engine;
    if (engine->polling.awake > 0 || pool->has_inline_thread)
        return;
    pool->has_inline_thread = true;
    engine->polling.awake++;
    int64_t start = clock_now(), now = start;
    for (struct job *job; (job = next_job(&engine->core)) && polling_may_run_inline(job, start, now);)
        now = run_job(engine, &engine->core.page->threads[THREAD_INLINE], job, now);
    pool->has_inline_thread = false;
    engine->polling.awake--;
}

imux_status workers_start(struct worker_pool *pool, uint32_t count, imux_error *error)
{
    while (pool->count < count && !pool->is_stopping) {
        struct worker *worker = &pool->workers[pool->count];
        worker->pool = pool;
        if ((errno = pthread_create(&worker->thread, NULL, work, worker)) != 0)
            return error_from_errno(error, "cannot start worker %u", pool->count);
        engine_lock(pool->engine);
        pool->count++;
        engine_unlock(pool->engine);
    }
    return IMUX_OK;
}

void workers_stop(struct worker_pool *pool)
{
    engine_lock(pool->engine);
    pool->is_stopping = true;
    engine_unpark_all(pool->engine);
    engine_unlock(pool->engine);
    while (pool->count > 0)
        pthread_join(pool->workers[--pool->count].thread, NULL);
}
