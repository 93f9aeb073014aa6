#include "broker/engine/execution.h"

#include "broker/core/request.h"
#include "broker/engine/thread_status.h"
#include "broker/executor/hash.h"

static bool has_failed(struct engine *engine)
{
    return fatal_latch_check(&engine->latch, NULL) != IMUX_OK;
}

void running_note_requests(struct thread_status *thread, const struct client *first, size_t count,
                           uint64_t fingerprint)
{
    thread->requests = (uint32_t)count;
    thread->pid = first->credentials.pid;
    thread->sender = first->sender;
    thread->fingerprint = fingerprint;
}

/* After a fatal error the page keeps showing what was running at that moment. */
static void run_traced(struct engine *engine, struct thread_status *thread, struct instance *instance,
                       struct work *const *members, size_t count, uint64_t fingerprint)
{
    const struct model_config *config = instance->model->config;
    instance_start_stopwatch(instance);
    if (!has_failed(engine)) {
        running_note_requests(thread, request_of(members[0])->client, count, fingerprint);
        thread_status_begin(thread, TASK_RUNNING, config->name, config->hang_time,
                            instance->stopwatch.started);
    }
    batch_run(instance, members, count, request_conclude);
    if (!has_failed(engine))
        thread_status_end(thread);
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
    if (quarantine_check_request(&request->job.queue->quarantine, request->client->sender, own,
                                 batch->started, &refusal) != IMUX_OK) {
        request_write_failure(request, &refusal);
        return false;
    }
    *fingerprint = own;
    return true;
}

static void run_quarantined(struct engine *engine, struct thread_status *thread, const struct batch *batch,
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
        run_traced(engine, thread, batch->instance, &batch->members[i], 1, fingerprint);
        pthread_mutex_unlock(&engine->isolation);
    }
    if (count > 0)
        run_traced(engine, thread, batch->instance, cleared, count, fingerprint);
}

int64_t execute_batch(struct engine *engine, struct thread_status *thread, const struct batch *batch)
{
    const struct quarantine *quarantine = &batch_job(batch, 0)->queue->quarantine;
    if (batch->started >= quarantine->until) {
        run_traced(engine, thread, batch->instance, batch->members, batch->count, 0);
        return instance_now(batch->instance);
    }
    instance_start_stopwatch(batch->instance);
    int64_t started = batch->instance->stopwatch.started;
    run_quarantined(engine, thread, batch, batch->started < quarantine->isolated_until);
    batch->instance->stopwatch.started = started;
    return clock_now();
}
