/* The core's part in a request: from its acceptance, through any abort, to its delivery. */
#include "broker/core/chain.h"
#include "broker/core/core_internal.h"
#include "broker/core/request.h"
#include "shared/util/clock.h"
#include "shared/util/error.h"

static void deliver(void *due)
{
    struct request *request = due;
    struct client *client = request->client;
    request->client = NULL;
    if (client->has_ended)
        return;
    _Atomic uint64_t *entry = &client->shm->completions[client->completions % client->sequencer.capacity];
    atomic_store_explicit(entry, wire_completion_entry(client->completions++, request->slot),
                          memory_order_release);
}

static void answer_flag(struct core *core, struct client *client, _Atomic uint32_t *flag,
                        enum notice_kind kind)
{
    if (!atomic_load_explicit(flag, memory_order_relaxed))
        return;
    atomic_store_explicit(flag, 0, memory_order_relaxed);
    core_request_notice(core, client, kind);
}

/* The client sets a flag and then looks at the ring; with a fence each, one of us sees the other. */
static void wake_if_sleeping(struct core *core, struct client *client)
{
    full_fence();
    answer_flag(core, client, &client->shm->socket_waiting, NOTICE_WAKE);
    answer_flag(core, client, &client->shm->futex_waiting, NOTICE_END_NAP);
}

static void forget_timer(struct request *request)
{
    if (list_is_linked(&request->timer_link))
        list_remove(&request->timer_link);
}

/* Dependents that fail go to `failed`, since a chain may be too long to follow by recursion. */
static void pass_down(struct core *core, struct request *source, struct list *failed)
{
    for (struct link *link; (link = list_first(&source->dependents, struct link, link));) {
        struct request *request = link->request;
        imux_error error;
        if (chain_resolve(link, source, &error) != IMUX_OK) {
            chain_unlink(request);
            request_write_failure(request, &error);
            forget_timer(request);
            list_append(failed, &request->timer_link);
        } else if (request->unresolved == 0) {
            scheduler_add(&core->scheduler, &request->job);
        }
    }
}

static void count(struct core *core, const struct request *request)
{
    struct version_queue *queue = request->job.queue;
    status_page_add(request->has_succeeded ? &core->page->succeeded : &core->page->failed, 1);
    request_stats_add(&request->client->stats, request->has_succeeded, &request->stats);
    request_stats_add(&request->client->class->stats, request->has_succeeded, &request->stats);
    if (!request->has_succeeded && request->failure == IMUX_OUT_OF_MEMORY)
        request->client->last_out_of_memory = core->scheduler.now;
    if (!request->has_succeeded && request->failure == IMUX_QUARANTINED)
        request->client->last_quarantined = core->scheduler.now;
    if (!queue)
        return;
    request_stats_add(&queue->service->stats, request->has_succeeded, &request->stats);
    queue->references--;
}

static void settle(struct core *core, struct request *request)
{
    struct client *client = request->client;
    list_remove(&request->link);
    forget_timer(request);
    chain_unlink(request);
    core->unfinished--;
    count(core, request);
    imux_error error;
    if (sequencer_finish(&client->sequencer, request->number, request, deliver, &error) != IMUX_OK)
        log_line("internal error: client '%s': %s", client->name, error.message);
}

void core_finish(struct core *core, struct request *request)
{
    struct client *client = request->client;
    uint64_t delivered_before = client->completions;
    struct list failed;
    list_init(&failed);
    for (; request; request = list_first(&failed, struct request, timer_link)) {
        pass_down(core, request, &failed);
        settle(core, request);
    }
    if (client->completions != delivered_before)
        wake_if_sleeping(core, client);
    core_retire_if_unused(core, client);
}

static void interrupt_if_unwanted(const struct batch *batch)
{
    for (size_t i = 0; i < batch->count; i++)
        if (!batch->members[i]->aborted)
            return;
    instance_interrupt(batch->instance);
}

void core_abort(struct core *core, struct request *request, imux_status reason)
{
    struct job *job = &request->job;
    if (job->batch) {
        forget_timer(request);
        list_append(&core->stopping, &request->timer_link);
        if (!job->work.aborted)
            job->work.aborted = reason;
        interrupt_if_unwanted(job->batch);
        return;
    }
    if (job_is_waiting(job))
        scheduler_remove(&core->scheduler, job);
    request_write_abort(request, reason);
    core_finish(core, request);
}

void core_expire(struct core *core, int64_t now)
{
    for (struct request *request;
         (request = list_first(&core->deadlines, struct request, timer_link)) && request->deadline <= now;)
        core_abort(core, request, IMUX_DEADLINE_EXCEEDED);
}

void core_abort_overdue(struct core *core, int64_t now)
{
    list_for_each(struct client, client, &core->clients, link)
        list_for_each(struct request, request, &client->unfinished, link) {
            int64_t limit = request->job.queue->model->config->hang_time;
            int64_t since = request->job.batch ? request->job.batch->thread->since : 0;
            if (since > 0 && limit > 0 && now - since > limit)
                core_abort(core, request, IMUX_TIMEOUT);
        }
}

void core_keep_stopping(struct core *core)
{
    list_for_each(struct request, request, &core->stopping, timer_link)
        if (&request->job == batch_job(request->job.batch, 0))
            interrupt_if_unwanted(request->job.batch);
}

/* Requests mostly have the same timeout, so the search from the back is short. */
static void set_deadline(struct core *core, struct request *request, int64_t deadline)
{
    struct list *sooner = core->deadlines.previous;
    while (sooner != &core->deadlines &&
           CONTAINER_OF(sooner, struct request, timer_link)->deadline > deadline)
        sooner = sooner->previous;
    request->deadline = deadline;
    list_prepend(sooner, &request->timer_link);
}

/* Taking the older one's place keeps a fast camera from always being behind a slow one. */
static void replace(struct core *core, struct request *older, struct request *newest)
{
    if (job_is_waiting(&older->job) && job_is_waiting(&newest->job))
        scheduler_put_behind(&newest->job, &older->job);
    core_abort(core, older, IMUX_REPLACED);
}

/* The newest may itself end here, if it links to one that it replaces. */
static void replace_older(struct core *core, struct request *newest)
{
    const struct service *service = newest->job.queue->service;
    const struct list *unfinished = &newest->client->unfinished;
    uint32_t stream = newest->latest_only;
    list_for_each_reversed(struct request, request, unfinished, link)
        if (request != newest && request->latest_only == stream && request->job.queue->service == service &&
            !request->job.batch)
            replace(core, request, newest);
}

void core_accept(struct core *core, struct request *request, uint64_t deadline_us, int64_t now)
{
    if (deadline_us > 0 && deadline_us < (uint64_t)((NEVER - now) / MICROSECOND))
        set_deadline(core, request, now + (int64_t)deadline_us * MICROSECOND);
    if (request->unresolved == 0)
        scheduler_add(&core->scheduler, &request->job);
    if (request->latest_only)
        replace_older(core, request);
}
