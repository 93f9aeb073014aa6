#include "broker/engine/execution.h"

#include <pthread.h>

#include "broker/core/completion.h"
#include "broker/core/loans.h"
#include "broker/core/request_quarantine.h"
#include "broker/engine/thread_status.h"
#include "broker/executor/batch_run.h"

#include "broker/executor/weights.h"
#include "shared/util/error.h"
#include "shared/util/log.h"

#define BATCH_LOG_PERIOD (60 * SECOND)

/* Held by the one run of all the models that are isolated, so that another crash has one cause. */
static pthread_mutex_t isolation = PTHREAD_MUTEX_INITIALIZER;

struct execution {
    struct fatal_latch *latch;
    struct thread_status *thread;
    struct batch *batch;
    struct model_version *version;
};

static void note_times(struct request *request, struct instance *instance)
{
    struct wire_completion_stats *stats = &request->stats;
    const struct stopwatch *stopwatch = &instance->stopwatch;
    stats->weights_version = weights_version(instance->model);
    stats->queued = (uint64_t)MAX(stopwatch->started - request->admitted, 0);
    stats->running = (uint64_t)stopwatch->running;
    stats->fills_cores = instance->model->is_parallel && instance->model->signature.memory == IMUX_HOST;
    stats->copying = (uint64_t)(instance_now(instance) - stopwatch->started - stopwatch->running);
}

static void write_completion(struct work *work, struct instance *instance, imux_error *failure)
{
    struct request *request = request_of(work);
    imux_status aborted = work->aborted;
    imux_error damage;
    bool is_damaged = loans_check(request, &damage) != IMUX_OK;
    note_times(request, instance);
    if (aborted)
        completion_write_abort(request, aborted);
    else if (is_damaged || failure)
        completion_write_failure(request, is_damaged ? &damage : failure);
    else
        completion_write_success(request, instance);
    if (!request->has_succeeded && !failure)
        instance_discard(instance);
}

/* A run that was interrupted is no fault of the model's. */
static void note_failed_batch(const struct execution *execution, struct work *const *members, size_t count,
                              const imux_error *why)
{
    struct model_version *version = execution->version;
    int64_t now = clock_now();
    for (size_t i = 0; members[i]->aborted;)
        if (++i == count)
            return;
    execution->batch->was_split = true;
    if (now < version->next_batch_log)
        return;
    version->next_batch_log = now + BATCH_LOG_PERIOD;
    log_line("model '%s': a batch of %zu requests failed, so they ran again one by one: %s",
             version_config(version)->name, count, why->message);
}

/* Returns how long it took. After a fatal error the page keeps showing what was running at that moment. */
static int64_t run_traced(const struct execution *execution, struct work *const *members, size_t count,
                          uint64_t fingerprint)
{
    struct instance *instance = execution->batch->instance;
    const struct model_config *config = instance->model->config;
    imux_error why;
    instance->batch.is_narrow = execution->batch->is_single_threaded;
    instance_start_stopwatch(instance);
    if (fatal_latch_check(execution->latch, NULL) == IMUX_OK) {
        thread_status_set_sender(execution->thread, request_of(members[0])->client, count, fingerprint);
        thread_status_begin(execution->thread, ACTIVITY_RUNNING, config->name,
                            loaded_model_watched_time(config, config->hang_time),
                            instance->stopwatch.started);
    }
    bool was_split = batch_run(instance, members, count, write_completion, &why);
    if (fatal_latch_check(execution->latch, NULL) == IMUX_OK)
        thread_status_end(execution->thread);
    if (was_split)
        note_failed_batch(execution, members, count, &why);
    int64_t time = instance_now(instance) - instance->stopwatch.started;
    staging_rewind(&instance->staging, 0);
    return time;
}

static void run_quarantined(const struct execution *execution)
{
    const struct batch *batch = execution->batch;
    bool is_isolated = batch->started < execution->version->quarantine.isolated_until;
    struct work *cleared[MAX_BATCH_JOBS];
    size_t count = 0;
    uint64_t fingerprint = 0;
    for (size_t i = 0; i < batch->count; i++) {
        if (!request_passes_quarantine(request_of(batch->members[i]), batch->started, &fingerprint))
            continue;
        if (!is_isolated) {
            cleared[count++] = batch->members[i];
            continue;
        }
        pthread_mutex_lock(&isolation);
        run_traced(execution, &batch->members[i], 1, fingerprint);
        pthread_mutex_unlock(&isolation);
    }
    if (count > 0)
        run_traced(execution, cleared, count, fingerprint);
}

int64_t execution_run_batch(struct fatal_latch *latch, struct thread_status *thread, struct batch *batch)
{
    const struct execution execution = {latch, thread, batch, version_of(batch_job(batch, 0)->queue)};
    if (batch->started >= execution.version->quarantine.until) {
        batch->run_time = run_traced(&execution, batch->members, batch->count, 0);
        return batch->instance->stopwatch.started + batch->run_time;
    }
    int64_t start = clock_now();
    run_quarantined(&execution);
    batch->run_time = clock_now() - start;
    return start + batch->run_time;
}
