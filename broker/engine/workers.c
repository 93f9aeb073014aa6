#include "broker/engine/workers.h"

#include <errno.h>

#include "broker/core/admission.h"
#include "broker/core/request.h"
#include "broker/engine/execution.h"
#include "shared/protocol/spinner.h"
#include "shared/util/error.h"

/* About what it costs to wake a sleeping thread. */
#define SHORT_JOB (50 * MICROSECOND)

_Static_assert(THREAD_FIRST_WORKER + MAX_WORKERS <= STATUS_PAGE_THREADS, "each worker needs an activity");

static void look(struct engine *engine, int64_t now)
{
    engine->last_look = now;
    scheduler_advance(&engine->core.scheduler, now);
    admission_glance(&engine->core, now);
}

/* A lone client that waits for a long job sends nothing meanwhile, so nobody is woken to watch it. */
static void leave_for_long_job(struct engine *engine, const struct client *client, int64_t now)
{
    bool is_alone = client->watch && engine->core.watched.count == 1;
    if (--engine->attentive == 0 && is_alone && !engine_has_work(engine))
        admission_stop_watching(&engine->core, now);
}

static void retire(struct engine *engine, struct batch *batch, int64_t run_time, int64_t now)
{
    struct core *core = &engine->core;
    size_t successes = 0;
    for (size_t i = 0; i < batch->count; i++)
        successes += request_of(batch->members[i])->has_succeeded;
    scheduler_advance(&core->scheduler, now);
    scheduler_finish(&core->scheduler, batch, successes, run_time);
    if (batch_job(batch, 0)->queue->is_paused)
        pthread_cond_signal(&engine->loader_needed);
    for (size_t i = 0; i < batch->count; i++) {
        struct request *request = request_of(batch->members[i]);
        struct client *client = request->client;
        if (batch->instance->staging.memory == IMUX_DEVICE && pins_are_wanted(&client->pins) &&
            !list_is_linked(&client->pinning_link))
            list_append(&core->pinning, &client->pinning_link);
        /* Before the completion, so that the client's next request finds the flag up. */
        admission_watch(core, client, now);
        core_finish(core, request);
    }
    if (successes < batch->count)
        engine_heed_latch(engine);
}

/* Called with the lock held, which it lets go of while the batch runs. Returns the time at its end. */
static int64_t run_job(struct engine *engine, struct thread_status *thread, struct job *job, int64_t now)
{
    struct batch batch;
    scheduler_advance(&engine->core.scheduler, now);
    scheduler_start(&engine->core.scheduler, job, &batch);
    batch.thread = thread;
    bool is_long = batch.estimate > SHORT_JOB;
    if (is_long)
        leave_for_long_job(engine, request_of(&job->work)->client, now);
    engine_unlock(engine);

    now = execute_batch(engine, thread, &batch);

    engine_lock(engine);
    engine->attentive += is_long;
    retire(engine, &batch, now - batch.instance->stopwatch.started, now);
    if (!list_is_empty(&engine->core.notices)) {
        /* Waking a batch's clients takes longer than the spin time, which starts only once they can answer.
         */
        engine_unlock(engine);
        engine_lock(engine);
        engine->core.last_active = now = clock_now();
    }
    return now;
}

static struct job *next_job(struct engine *engine)
{
    struct core *core = &engine->core;
    if (!list_is_empty(&core->deadlines))
        core_expire(core, clock_now());
    return scheduler_next(&core->scheduler);
}

static int64_t watch(struct engine *engine, struct spinner *spinner, int64_t now)
{
    struct core *core = &engine->core;
    engine->has_watcher = true;
    spinner_start(spinner, now);
    while (!engine_has_work(engine) && engine_is_watching(engine) && !engine->is_stopping) {
        bool may_give_up = core->spin < ENGINE_TICK && core->watched.count < CROWD;
        if (spinner->now - MAX(now, core->last_active) > core->spin ||
            (may_give_up && spinner_would_lose_core(spinner))) {
            admission_stop_watching(core, spinner->now);
            break;
        }
        engine_unlock(engine);
        spinner_relax(spinner);
        engine_lock(engine);
        look(engine, spinner->now);
    }
    engine->has_watcher = false;
    return spinner->now;
}

static int64_t park(struct engine *engine)
{
    engine->attentive--;
    engine->parked++;
    engine_unlock(engine);
    while (sem_wait(&engine->parking) != 0 && errno == EINTR)
        ;
    engine_lock(engine);
    return clock_now();
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    struct engine *engine = worker->engine;
    struct thread_status *thread =
        &engine->core.page->threads[THREAD_FIRST_WORKER + (worker - engine->workers)];
    struct spinner spinner = {0};
    pthread_setname_np(pthread_self(), "imux-worker");
    engine_lock(engine);
    engine->attentive++;
    for (int64_t now = clock_now(); !engine->is_stopping;) {
        struct job *job = next_job(engine);
        if (job) {
            now = run_job(engine, thread, job, now);
            if (!engine_has_work(engine) || now - engine->last_look > SHORT_JOB)
                look(engine, now);
        } else if (engine_is_watching(engine) && !engine->has_watcher) {
            now = watch(engine, &spinner, now);
        } else {
            now = park(engine);
        }
    }
    engine->attentive--;
    engine_unlock(engine);
    return NULL;
}

static struct job *next_short_job(struct engine *engine)
{
    struct job *job = next_job(engine);
    return job && (job->fit.rows ? job->queue->waiting_time : job->estimate) <= SHORT_JOB ? job : NULL;
}

void workers_stand_in(struct engine *engine)
{
    /* One guest at most, so that a job that turns out long leaves nng a thread to receive with. */
    if (engine->attentive > 0 || engine->has_guest)
        return;
    engine->has_guest = true;
    engine->attentive++;
    int64_t now = clock_now();
    int64_t until = now + SHORT_JOB;
    for (struct job *job; now < until && (job = next_short_job(engine));)
        now = run_job(engine, &engine->core.page->threads[THREAD_INLINE], job, now);
    engine->has_guest = false;
    engine->attentive--;
}

imux_status workers_start(struct engine *engine, uint32_t count, imux_error *error)
{
    while (engine->worker_count < count) {
        struct worker *worker = &engine->workers[engine->worker_count];
        worker->engine = engine;
        if ((errno = pthread_create(&worker->thread, NULL, work, worker)) != 0)
            return error_from_errno(error, "cannot start worker %u", engine->worker_count);
        engine_lock(engine);
        engine->worker_count++;
        engine_unlock(engine);
    }
    return IMUX_OK;
}

void workers_stop(struct engine *engine)
{
    engine_lock(engine);
    engine->is_stopping = true;
    while (engine_unpark_if(engine, true))
        sem_post(&engine->parking);
    engine_unlock(engine);
    while (engine->worker_count > 0)
        pthread_join(engine->workers[--engine->worker_count].thread, NULL);
}
