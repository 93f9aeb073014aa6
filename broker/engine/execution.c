#include "broker/engine/execution.h"

#include "broker/core/request.h"
#include "broker/engine/thread_status.h"
#include "broker/executor/hash.h"

static bool has_failed(struct engine *engine)
{
    return fatal_latch_check(&engine->latch, NULL) != IMUX_OK;
}

void running_note_requests(struct activity *activity, const struct client *first, size_t count,
                           uint64_t fingerprint)
{
    activity->requests = (uint32_t)count;
    activity->pid = first->credentials.pid;
    activity->sender = first->sender;
    activity->fingerprint = fingerprint;
}

/* After a fatal error the page keeps showing what was running at that moment. */
static void run_in_sight(struct engine *engine, struct activity *activity, struct instance *instance,
                         struct work *const *members, size_t count, uint64_t fingerprint)
{
    const struct model_config *config = instance->model->config;
    instance_start_stopwatch(instance);
    if (!has_failed(engine)) {
        running_note_requests(activity, request_of(members[0])->client, count, fingerprint);
        activity_begin(activity, ACTIVITY_RUNNING, config->name, config->hang_time,
                       instance->stopwatch.started);
    }
    batch_run(instance, members, count, request_conclude);
    if (!has_failed(engine))
        activity_end(activity);
}

/* 0 if an input is on the device. */
static uint64_t fingerprint_of(const struct work *work, const imux_signature *signature)
{
    uint64_t hash = 0;
    for (const imux_tensor *input = work->inputs; input < work->inputs + signature->input_count; input++) {
        if (!input->name)
            continue;
        if (input->memory == IMUX_DEVICE)
            return 0;
        hash = hash_add(hash, input->name, strlen(input->name));
        hash = hash_add(hash, input->shape, input->rank * sizeof *input->shape);
        hash = hash_add(hash, input->data, input->size);
    }
    return hash;
}

static bool may_run(const struct batch *batch, struct work *work, uint64_t *fingerprint)
{
    struct request *request = request_of(work);
    uint64_t own = fingerprint_of(work, &batch->instance->model->signature);
    imux_error refusal;
    if (probation_check_request(&request->job.queue->probation, request->client->sender, own, batch->started,
                                &refusal) != IMUX_OK) {
        request_write_failure(request, &refusal);
        return false;
    }
    *fingerprint = own;
    return true;
}

static void run_on_probation(struct engine *engine, struct activity *activity, const struct batch *batch,
                             bool is_isolated)
{
    struct work *cleared[MAX_BATCH_JOBS];
    size_t count = 0;
    uint64_t fingerprint = 0;
    for (size_t i = 0; i < batch->count; i++) {
        if (!may_run(batch, batch->members[i], &fingerprint))
            continue;
        if (!is_isolated) {
            cleared[count++] = batch->members[i];
            continue;
        }
        pthread_mutex_lock(&engine->isolation);
        run_in_sight(engine, activity, batch->instance, &batch->members[i], 1, fingerprint);
        pthread_mutex_unlock(&engine->isolation);
    }
    if (count > 0)
        run_in_sight(engine, activity, batch->instance, cleared, count, fingerprint);
}

int64_t running_carry_out(struct engine *engine, struct activity *activity, const struct batch *batch)
{
    const struct probation *probation = &batch_job(batch, 0)->queue->probation;
    if (batch->started >= probation->until) {
        run_in_sight(engine, activity, batch->instance, batch->members, batch->count, 0);
        return instance_now(batch->instance);
    }
    instance_start_stopwatch(batch->instance);
    int64_t started = batch->instance->stopwatch.started;
    run_on_probation(engine, activity, batch, batch->started < probation->isolated_until);
    batch->instance->stopwatch.started = started;
    return clock_now();
}
