/* The core's part in a request: from its acceptance, through any abort, to its delivery. */
#include <assert.h>

#include "broker/core/chain.h"
#include "broker/core/completion.h"
#include "broker/core/core_internal.h"
#include "shared/util/clock.h"
#include "shared/util/error.h"

static void deliver(void *due)
{
    struct request *request = due;
    struct client *client = request->client;
    struct client_window *window = &client->window;
    request->client = NULL;
    if (client->lifetime.has_ended)
        return;
    _Atomic uint64_t *entry = &client->shm->completions[window->completions % window->sequencer.capacity];
    atomic_store_explicit(entry, wire_completion_entry(window->completions++, request->slot),
                          memory_order_release);
}

static void wake_if_set(struct core *core, struct client *client, _Atomic uint32_t *flag,
                        enum wakeup_kind kind)
{
    if (!atomic_load_explicit(flag, memory_order_relaxed))
        return;
    atomic_store_explicit(flag, 0, memory_order_relaxed);
    core_queue_wakeup(core, client, kind);
}

/* The client sets a flag and then looks at the ring; with a fence each, one of us sees the other. */
static void wake_if_waiting(struct core *core, struct client *client)
{
    full_fence();
    wake_if_set(core, client, &client->shm->socket_waiting, WAKEUP_SOCKET);
    wake_if_set(core, client, &client->shm->futex_waiting, WAKEUP_FUTEX);
}

/* Its links are resolved. */
static imux_status proceed(struct core *core, struct request *request, imux_error *error)
{
    const struct model_version *version = version_of(request->job.queue);
    if (request_is_deferred(request) && version->state != VERSION_LOADED)
        return core_want_model(core, version->model, core->scheduler.now, error);
    if (request_is_deferred(request))
        TRY(request_bind_deferred(request, error));
    scheduler_add(&core->scheduler, &request->job);
    return IMUX_OK;
}

/* Dependents that fail go to `failed`, since a chain may be too long to follow by recursion. */
static void pass_down(struct core *core, struct request *source, struct list *failed)
{
    for (struct link *link; (link = list_first(&source->dependents, struct link, link));) {
        struct request *request = link->request;
        imux_error error;
        if (chain_resolve(link, source, &error) != IMUX_OK ||
            (request->unresolved == 0 && proceed(core, request, &error) != IMUX_OK)) {
            chain_unlink(request);
            completion_write_failure(request, &error);
            list_append(failed, &request->failed_link);
        }
    }
}

static void count(struct core *core, const struct request *request)
{
    struct client *client = request->client;
    status_page_add(request->has_succeeded ? &core->page->succeeded : &core->page->failed, 1);
    request_stats_add(&client->stats, request->has_succeeded, &request->stats);
    request_stats_add(&client->class->stats, request->has_succeeded, &request->stats);
    if (!request->has_succeeded && request->failure == IMUX_OUT_OF_MEMORY)
        client->last_out_of_memory = core->scheduler.now;
    if (!request->has_succeeded && request->failure == IMUX_QUARANTINED)
        client->last_quarantined = core->scheduler.now;
}

static void release_version(struct core *core, const struct request *request)
{
    struct model_version *version = version_of(request->job.queue);
    request_stats_add(&version->model->stats, request->has_succeeded, &request->stats);
    version->references--;
    version->last_used = core->scheduler.now;
    if ((version != version->model->current || version->state == VERSION_DRAINING) &&
        !version_is_busy(version))
        core->effects.models_changed = true;
}

static void finish_one(struct core *core, struct request *request)
{
    list_remove(&request->link);
    list_remove_if_linked(&request->deadline_link);
    list_remove_if_linked(&request->aborted_link);
    list_remove_if_linked(&request->failed_link);
    chain_unlink(request);
    request_tidy(request);
    if (--core->unfinished == 0 && core->state > BROKER_OPERATIONAL)
        core->effects.models_changed = true;
    count(core, request);
    if (request->job.queue)
        release_version(core, request);
    imux_status status =
        sequencer_finish(&request->client->window.sequencer, request->number, request, deliver, NULL);
    assert(status == IMUX_OK); /* It refuses a request that ends twice. */
}

void core_finish(struct core *core, struct request *request)
{
    struct client *client = request->client;
    uint64_t delivered_before = client->window.completions;
    struct list failed;
    list_init(&failed);
    for (; request; request = list_first(&failed, struct request, failed_link)) {
        pass_down(core, request, &failed);
        finish_one(core, request);
    }
    if (client->window.completions != delivered_before)
        wake_if_waiting(core, client);
    core_destroy_if_unused(core, client);
}

/* A batch that failed did no useful work, so what counts is its members' own runs. */
static void count_batch(struct model *model, const struct batch *batch)
{
    model->batches += batch->was_split ? batch->count : 1;
    model->failed_batches += batch->was_split;
    model->rows += MAX(batch->rows, 1);
    model->total_run_time += batch->run_time;
}

size_t core_finish_batch(struct core *core, struct batch *batch, int64_t now)
{
    struct version_queue *queue = batch_job(batch, 0)->queue;
    size_t successes = 0;
    for (size_t i = 0; i < batch->count; i++)
        successes += request_of(batch->members[i])->has_succeeded;
    scheduler_advance(&core->scheduler, now);
    scheduler_finish(&core->scheduler, batch, successes, batch->run_time);
    count_batch(version_of(queue)->model, batch);
    core->effects.has_used_memory = true;
    if (queue->is_paused && queue->running == 0)
        core->effects.models_changed = true;
    for (size_t i = 0; i < batch->count; i++) {
        struct request *request = request_of(batch->members[i]);
        struct client *client = request->client;
        if (queue->model->signature.memory == IMUX_DEVICE && pins_are_wanted(&client->pins) &&
            !list_is_linked(&client->memory.pinning_link))
            list_append(&core->effects.to_pin, &client->memory.pinning_link);
        core_finish(core, request);
    }
    return successes;
}

void core_abort(struct core *core, struct request *request, imux_status reason)
{
    struct job *job = &request->job;
    if (job->batch) {
        if (job->work.aborted)
            return;
        job->work.aborted = reason;
        list_remove_if_linked(&request->deadline_link);
        list_append(&core->aborted, &request->aborted_link);
        core->effects.must_interrupt = true;
        return;
    }
    if (job_is_waiting(job))
        scheduler_remove(&core->scheduler, job);
    completion_write_abort(request, reason);
    core_finish(core, request);
}

void core_expire(struct core *core, int64_t now)
{
    for (struct request *request;
         (request = list_first(&core->deadlines, struct request, deadline_link)) && request->deadline <= now;)
        core_abort(core, request, IMUX_DEADLINE_EXCEEDED);
}

void core_abort_overdue(struct core *core, int64_t now)
{
    list_for_each(struct client, client, &core->clients, lifetime.link)
        list_for_each(struct request, request, &client->window.unfinished, link) {
            const struct model_config *config = request->job.queue->model->config;
            int64_t limit = loaded_model_watched_time(config, config->hang_time);
            int64_t since = request->job.batch ? *request->job.batch->running_since : 0;
            if (since > 0 && limit > 0 && now - since > limit)
                core_abort(core, request, IMUX_TIMEOUT);
        }
}

/* Requests mostly have the same timeout, so the search from the back is short. */
static void set_deadline(struct core *core, struct request *request, int64_t deadline)
{
    struct list *sooner = core->deadlines.previous;
    while (sooner != &core->deadlines &&
           CONTAINER_OF(sooner, struct request, deadline_link)->deadline > deadline)
        sooner = sooner->previous;
    request->deadline = deadline;
    list_prepend(sooner, &request->deadline_link);
}

/*
 * Taking the older request's place keeps a fast camera from always being behind a slow one. After a reload
 * the two wait in different versions' queues, and then there is no place to take.
 */
static void replace(struct core *core, struct request *older, struct request *newest)
{
    if (job_is_waiting(&older->job) && job_is_waiting(&newest->job) && older->job.queue == newest->job.queue)
        scheduler_put_behind(&newest->job, &older->job);
    core_abort(core, older, IMUX_REPLACED);
}

/* The newest may itself end here, if it links to one that it replaces. */
static void replace_older(struct core *core, struct request *newest)
{
    const struct model *model = version_of(newest->job.queue)->model;
    const struct list *unfinished = &newest->client->window.unfinished;
    uint32_t stream = newest->latest_only;
    list_for_each_reversed(struct request, request, unfinished, link)
        if (request != newest && request->latest_only == stream &&
            version_of(request->job.queue)->model == model && !request->job.batch)
            replace(core, request, newest);
}

static void fail(struct core *core, struct request *request, const imux_error *error)
{
    completion_write_failure(request, error);
    core_finish(core, request);
}

void core_accept(struct core *core, struct request *request, uint64_t deadline_us, int64_t now)
{
    if (deadline_us > 0 && deadline_us < (uint64_t)((NEVER - now) / MICROSECOND))
        set_deadline(core, request, now + (int64_t)deadline_us * MICROSECOND);
    imux_error error;
    if (request->unresolved == 0 && proceed(core, request, &error) != IMUX_OK)
        fail(core, request, &error);
    else if (request->latest_only)
        replace_older(core, request);
}

void core_resume_deferred(struct core *core, struct model *model)
{
    struct list ready;
    imux_error error;
    list_init(&ready);
    list_for_each(struct request, request, &model->deferred, deferred_link) {
        request_follow_model(request);
        if (request->unresolved > 0)
            continue;
        list_remove(&request->deferred_link);
        list_append(&ready, &request->deferred_link);
    }
    /* A failure ends the request's dependents too, but none of those is in this list. */
    list_for_each(struct request, request, &ready, deferred_link)
        if (proceed(core, request, &error) != IMUX_OK)
            fail(core, request, &error);
}

void core_fail_deferred(struct core *core, struct model *model, const imux_error *reason)
{
    for (struct request *request; (request = list_first(&model->deferred, struct request, deferred_link));)
        fail(core, request, reason);
}
