#include "tests/simulation/invariants.h"

#include "tests/simulation/world.h"

/* It also checks the links, so that nothing after it walks a damaged list. */
static size_t length_of(const struct list *head)
{
    size_t length = 0;
    for (const struct list *link = head;; link = link->next, length++) {
        verify(link->next && link->next->previous == link && length <= 1000);
        if (link->next == head)
            return length;
    }
}

struct totals {
    size_t references, waiting, running, waiting_rows, waiting_bytes;
    int64_t waiting_time;
};

static struct totals add_up_requests(const struct version_queue *queue)
{
    struct totals totals = {0};
    list_for_each(struct client, client, &core->clients, lifetime.link)
        list_for_each(struct request, request, &client->window.unfinished, link) {
            const struct job *job = &request->job;
            if (job->queue != queue)
                continue;
            totals.references++;
            totals.running += job->batch != NULL;
            totals.waiting += job_is_waiting(job);
            totals.waiting_rows += job_is_waiting(job) ? job->fit.rows : 0;
            totals.waiting_bytes += job_is_waiting(job) ? job->input_bytes : 0;
            totals.waiting_time += job_is_waiting(job) ? job->estimate : 0;
        }
    return totals;
}

/* Returns how many jobs can be reached from the queue's heads. */
static size_t check_heads(const struct version_queue *queue)
{
    size_t jobs = 0;
    uint32_t priority = UINT32_MAX;
    length_of(&queue->heads);
    list_for_each(struct job, head, &queue->heads, queue_link) {
        verify(head->queue == queue && head->account->priority <= priority);
        priority = head->account->priority;
        jobs += 1 + length_of(&head->siblings);
        list_for_each(struct job, job, &head->siblings, siblings)
            verify(job->queue == queue && job->account == head->account && !list_is_linked(&job->queue_link));
    }
    return jobs;
}

static size_t count_batches(const struct version_queue *queue)
{
    size_t count = 0;
    for (const struct batch *batch = world.batches; batch < world.batches + WORKERS; batch++)
        count += batch->count > 0 && batch_job(batch, 0)->queue == queue;
    return count;
}

static void check_version(const struct model_version *version)
{
    const struct version_queue *queue = &version->queue;
    struct totals totals = add_up_requests(queue);
    verify(version->references == totals.references && queue->running == totals.running);
    verify(queue->queued == totals.waiting && check_heads(queue) == totals.waiting);
    verify(queue->waiting_rows == totals.waiting_rows && queue->waiting_time == totals.waiting_time);
    verify(queue->waiting_bytes == totals.waiting_bytes);
    size_t idle = length_of(&queue->idle_instances);
    verify(version->state != VERSION_UNLOADED || (!version_is_busy(version) && !version->loaded.is_loaded));
    verify(length_of(&version->model->deferred) == version->model->deferred_count);
    verify(idle + count_batches(queue) == version->loaded.instance_count);
    /* A job that could start is never forgotten. */
    bool can_start = queue->queued > 0 && idle > 0 && !queue->is_paused;
    verify(list_is_linked(&queue->ready_link) + list_is_linked(&queue->held_link) == can_start);
    /* A second batch never takes a worker that is kept for another model, and a first never waits for one. */
    bool lacks_worker =
        queue->running > 0 && core->scheduler.running_batches >= core->scheduler.shared_workers;
    verify(!lacks_worker || !list_is_linked(&queue->ready_link));
    verify(!can_start || lacks_worker || queue->unbatchable == 0 || list_is_linked(&queue->ready_link));
}

static void check_request(const struct client *client, const struct request *request)
{
    const struct job *job = &request->job;
    verify(request->client == client);
    const struct model_version *version = version_of(job->queue);
    bool awaits_load = request_is_deferred(request) && request->unresolved == 0;
    verify((request->unresolved > 0) + awaits_load + job_is_waiting(job) + (job->batch != NULL) == 1);
    verify(!awaits_load || (version->model->is_wanted && version->state != VERSION_LOADED));
    verify(!request_is_deferred(request) || version == version->model->current);
    list_for_each(struct link, link, &request->dependents, link)
        verify(!request_is_deferred(request) || request_is_deferred(link->request));
    verify(list_is_linked(&request->aborted_link) == (job->work.aborted != IMUX_OK));
    verify(!client->lifetime.has_ended || job->work.aborted);
    length_of(&request->dependents);
    /* Nothing waits behind a newer request of the same `latest_only` stream. */
    for (const struct list *later = request->link.next; later != &client->window.unfinished;
         later = later->next) {
        const struct request *newer = CONTAINER_OF(later, struct request, link);
        verify(!request->latest_only || job->batch || newer->latest_only != request->latest_only ||
               version_of(newer->job.queue)->model != version_of(job->queue)->model);
    }
}

static void check_client(const struct client *client)
{
    const struct poll_entry *entry = client->intake.polled;
    verify(length_of(&client->window.unfinished) <= sequencer_in_flight(&client->window.sequencer));
    list_for_each(struct request, request, &client->window.unfinished, link)
        check_request(client, request);
    length_of(&client->account.heads);
    list_for_each(struct job, head, &client->account.heads, account_link)
        verify(head->account == &client->account && list_is_linked(&head->queue_link));
    verify(client->shm->polling == (entry != NULL));
    verify(!entry || (entry->client == client && entry < core->polled.entries + core->polled.count));
    verify(!entry || entry->read_to <= client->intake.ring.tail);
}

static void check_deadlines(void)
{
    int64_t previous = 0;
    length_of(&core->deadlines);
    list_for_each(struct request, request, &core->deadlines, deadline_link) {
        verify(request->client && request->deadline >= previous && request->deadline > world.now);
        previous = request->deadline;
    }
}

void invariants_check(void)
{
    size_t unfinished = 0, batches = 0;
    int64_t backlog = 0;
    length_of(&core->clients);
    length_of(&core->aborted);
    length_of(&core->scheduler.ready);
    length_of(&core->scheduler.held);
    list_for_each(struct client, client, &core->clients, lifetime.link) {
        check_client(client);
        unfinished += length_of(&client->window.unfinished);
    }
    list_for_each(struct model_version, version, &world.broker.registry.versions, link) {
        check_version(version);
        batches += count_batches(&version->queue);
        backlog += list_is_linked(&version->queue.ready_link) ? version->queue.waiting_time : 0;
    }
    check_deadlines();
    verify(core->scheduler.running_batches == batches);
    const struct status_page *page = core->page;
    verify(core->unfinished == unfinished && core->scheduler.backlog == backlog);
    verify(page->by_ring + page->by_nng == page->succeeded + page->failed + unfinished);
}
