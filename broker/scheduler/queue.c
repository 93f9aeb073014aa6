#include "broker/scheduler/queue.h"

/* Smaller differences between accounts are noise, and sorting by them would cost more than a short job. */
#define MIN_GRANULARITY (50 * MICROSECOND)

/* How far a waiting account may fall behind. Differences must be able to add up to a lead. */
#define MAX_CREDIT (2.0 * MIN_GRANULARITY)

enum { SINGLE_THREAD_RUNS = 4 /* runs */ };

static size_t demand(const struct version_queue *queue)
{
    return queue->queued + queue->running + queue->batch_window.awaited;
}

static bool runs_single_threaded(const struct version_queue *queue)
{
    return queue->model->can_use_one_thread &&
           (demand(queue) >= queue->model->instance_count || queue->single_thread_runs_left > 0);
}

bool queue_choose_single_thread(struct version_queue *queue)
{
    bool is_narrow = runs_single_threaded(queue);
    if (demand(queue) >= queue->model->instance_count)
        queue->single_thread_runs_left = SINGLE_THREAD_RUNS;
    else if (queue->single_thread_runs_left > 0)
        queue->single_thread_runs_left--;
    return is_narrow;
}

static bool fills_the_machine(const struct version_queue *queue)
{
    return queue->model->is_parallel && !runs_single_threaded(queue);
}

size_t queue_fair_share(const struct version_queue *queue)
{
    size_t at_once = fills_the_machine(queue) ? 1 : queue->model->instance_count;
    return (demand(queue) + at_once - 1) / at_once;
}

/* Until costs are known, a size that the operator has given is believed, and otherwise requests run singly.
 */
size_t queue_batch_bytes(const struct version_queue *queue, bool is_single_threaded)
{
    size_t learnt = queue->costs[is_single_threaded].limit;
    return MIN(learnt || !queue->model->config->max_batch ? learnt : SIZE_MAX,
               queue->model->batching.max_input_bytes);
}

static bool is_worth_holding(struct version_queue *queue, int64_t now)
{
    if (queue->unbatchable > 0 || queue->waiting_rows >= queue->model->batching.max_rows)
        return false;
    /* Another job like these would not fit. */
    if (queue->waiting_bytes + queue->waiting_bytes / queue->queued >
        queue_batch_bytes(queue, runs_single_threaded(queue)))
        return false;
    /* Two half-empty batches would only share the cores, or the GPU, that one has to itself. */
    if (fills_the_machine(queue) && queue->running > 0 && now <= queue->busy_until)
        return true;
    return batch_window_awaited(&queue->batch_window, now) > 0 && queue->queued < queue_fair_share(queue);
}

static void set_listed(struct list *head, struct list *link, bool listed)
{
    if (listed && !list_is_linked(link))
        list_append(head, link);
    if (!listed && list_is_linked(link))
        list_remove(link);
}

void queue_update(struct scheduler *scheduler, struct version_queue *queue, int64_t added_time)
{
    bool can_start =
        !queue->is_paused && !list_is_empty(&queue->heads) && !list_is_empty(&queue->idle_instances);

    bool is_held = can_start &&
                   (scheduler_lacks_worker_for(scheduler, queue) || is_worth_holding(queue, scheduler->now));
    scheduler->backlog -= list_is_linked(&queue->ready_link) ? queue->waiting_time : 0;
    queue->waiting_time += added_time;
    scheduler->backlog += can_start && !is_held ? queue->waiting_time : 0;
    set_listed(&scheduler->ready, &queue->ready_link, can_start && !is_held);
    set_listed(&scheduler->held, &queue->held_link, is_held);
}

void scheduler_pause(struct scheduler *scheduler, struct version_queue *queue, bool is_paused)
{
    queue->is_paused = is_paused;
    queue_update(scheduler, queue, 0);
}

void scheduler_advance(struct scheduler *scheduler, int64_t now)
{
    scheduler->now = MAX(scheduler->now, now);
    list_for_each(struct version_queue, queue, &scheduler->held, held_link)
        queue_update(scheduler, queue, 0);
}

static bool goes_before(const struct job *a, const struct job *b, double lead)
{
    return a->account->priority != b->account->priority ? a->account->priority > b->account->priority
                                                        : a->vtime + lead < b->vtime;
}

/* How far virtual time has moved on, through other models' jobs, while this level of a queue had no instance.
 */
static double lag_of(const struct scheduler *scheduler, const struct version_queue *queue, uint32_t priority)
{
    const struct job *front = list_first(&queue->heads, struct job, queue_link);
    const struct level *level = &scheduler->levels[priority];
    bool is_left_behind = level->vtime_source != queue && list_is_empty(&queue->idle_instances) && front &&
                          front->account->priority == priority;
    return is_left_behind ? MAX(level->vtime - front->vtime, 0) : 0;
}

static void postpone(struct job *job, uint32_t priority, double lag)
{
    if (job->account->priority != priority)
        return;
    job->vtime += lag;
    job->account->vruntime = MAX(job->account->vruntime, job->vtime);
}

void queue_catch_up(const struct scheduler *scheduler, const struct batch *ending)
{
    const struct version_queue *queue = batch_job(ending, 0)->queue;
    const struct job *front = list_first(&queue->heads, struct job, queue_link);
    uint32_t priority = front ? front->account->priority : 0;
    double lag = lag_of(scheduler, queue, priority);
    if (lag == 0)
        return;
    list_for_each(struct job, head, &queue->heads, queue_link)
        postpone(head, priority, lag);
    for (size_t i = 0; i < ending->count; i++)
        postpone(batch_job(ending, i), priority, lag);
}

/* Puts a head in its queue by its account's virtual run time. That is usually at the back. */
static void insert_head(const struct scheduler *scheduler, struct job *head, double most_credit)
{
    struct account *account = head->account;
    struct list *end = &head->queue->heads;
    struct list *ahead = end->previous;
    double lead = (double)MIN_GRANULARITY / account->weight;
    double present =
        scheduler->levels[account->priority].vtime - lag_of(scheduler, head->queue, account->priority);
    head->vtime = account->vruntime = MAX(account->vruntime, present - most_credit);
    while (ahead != end && goes_before(head, CONTAINER_OF(ahead, struct job, queue_link), lead))
        ahead = ahead->previous;
    list_prepend(ahead, &head->queue_link);
}

static struct job *find_head(const struct account *account, const struct version_queue *queue)
{
    list_for_each(struct job, head, &account->heads, account_link)
        if (head->queue == queue)
            return head;
    return NULL;
}

/* The last run's time, scaled up for a larger input and never down for a smaller one. */
static int64_t estimate(const struct version_queue *queue, size_t input_bytes)
{
    double time = (double)queue->last_run_time;
    if (input_bytes > queue->last_input_bytes)
        time *= (double)input_bytes / (double)MAX(queue->last_input_bytes, 1);
    return time < LONGEST_ESTIMATE ? (int64_t)time + 1 : LONGEST_ESTIMATE;
}

static void measure(struct job *job)
{
    const struct loaded_model *model = job->queue->model;
    job->input_bytes = 0;
    for (size_t i = 0; i < model->signature.input_count; i++)
        job->input_bytes += job->work.inputs[i].name ? job->work.inputs[i].size : 0;
    job->estimate = estimate(job->queue, job->input_bytes);
    job->fit = batch_rules_fit(&model->batching, &model->signature, &job->work);
}

void scheduler_add(struct scheduler *scheduler, struct job *job)
{
    struct job *head = find_head(job->account, job->queue);
    measure(job);
    batch_window_note_arrival(&job->queue->batch_window, &job->account->history, scheduler->now);
    if (head) {
        list_append(&head->siblings, &job->siblings);
    } else {
        list_init(&job->siblings);
        list_append(&job->account->heads, &job->account_link);
        insert_head(scheduler, job, 0);
    }
    job->queue->queued++;
    job->queue->waiting_rows += job->fit.rows;
    job->queue->waiting_bytes += job->input_bytes;
    job->queue->unbatchable += job->fit.rows == 0;
    queue_update(scheduler, job->queue, job->estimate);
}

void scheduler_put_behind(struct job *job, struct job *older)
{
    list_remove(&job->siblings);
    list_prepend(&older->siblings, &job->siblings);
}

void scheduler_remove(struct scheduler *scheduler, struct job *job)
{
    struct job *successor = job_next_sibling(job);
    if (list_is_linked(&job->queue_link)) {
        if (successor != job) {
            successor->vtime = job->vtime;
            list_append(&job->queue_link, &successor->queue_link);
            list_append(&job->account_link, &successor->account_link);
        }
        list_remove(&job->queue_link);
        list_remove(&job->account_link);
    }
    list_remove(&job->siblings);
    job->queue->queued--;
    job->queue->waiting_rows -= job->fit.rows;
    job->queue->waiting_bytes -= job->input_bytes;
    job->queue->unbatchable -= job->fit.rows == 0;
    queue_update(scheduler, job->queue, -job->estimate);
}

struct job *scheduler_next(const struct scheduler *scheduler)
{
    struct job *best = NULL;
    list_for_each(struct version_queue, queue, &scheduler->ready, ready_link) {
        struct job *head = CONTAINER_OF(queue->heads.next, struct job, queue_link);
        if (!best || goes_before(head, best, 0))
            best = head;
    }
    return best;
}

void queue_charge(const struct scheduler *scheduler, struct account *account,
                  const struct version_queue *queue, int64_t time)
{
    struct job *head = find_head(account, queue);
    account->vruntime += (double)time / account->weight;
    if (head) {
        list_remove(&head->queue_link);
        insert_head(scheduler, head, MAX_CREDIT);
    }
}
