/* Chooses the jobs that share a run. */
#include "broker/scheduler/queue.h"

enum { LOOKS_PER_ACCOUNT = 64, LOOKS_PER_BATCH = 2048 };

/* A batch that is being filled. */
struct selection {
    struct batch *batch;
    const struct job *first;
    size_t most_jobs, most_rows;
    size_t room;  /* bytes of input */
    size_t looks; /* bounds the search among jobs that do not fit */
};

static void select_job(struct scheduler *scheduler, struct selection *selection, struct job *job)
{
    struct batch *batch = selection->batch;
    scheduler_remove(scheduler, job);
    queue_charge(scheduler, job->account, job->queue, job->estimate);
    job->vtime = job->account->vruntime;
    job->batch = batch;
    job->queue->running++;
    batch->members[batch->count++] = &job->work;
    batch->rows += job->fit.rows;
    batch->estimate += job->estimate;
    selection->room -= MIN(selection->room, job->input_bytes);
}

static bool fits(const struct selection *selection, const struct job *job)
{
    const struct loaded_model *model = job->queue->model;
    return job->fit.rows && job->fit.key == selection->first->fit.key &&
           selection->batch->rows + job->fit.rows <= selection->most_rows &&
           job->input_bytes <= selection->room &&
           batch_rules_can_merge(&model->batching, &model->signature, &selection->first->work, &job->work,
                                 job->fit.may_pad && selection->first->fit.may_pad);
}

/* Searches on from the head after `*passed`, which it moves past the accounts with nothing that fits. */
static struct job *find_next_member(struct selection *selection, struct list **passed)
{
    for (const struct list *end = &selection->first->queue->heads; (*passed)->next != end;
         *passed = (*passed)->next) {
        struct job *head = CONTAINER_OF((*passed)->next, struct job, queue_link);
        struct job *job = head;
        for (int depth = 0; depth == 0 || (depth < LOOKS_PER_ACCOUNT && job != head);
             depth++, job = job_next_sibling(job)) {
            if (fits(selection, job))
                return job;
            if (--selection->looks == 0)
                return NULL;
        }
    }
    return NULL;
}

void scheduler_start(struct scheduler *scheduler, struct job *job, struct batch *batch)
{
    struct version_queue *queue = job->queue;
    struct level *level = &scheduler->levels[job->account->priority];
    if (job->vtime >= level->vtime)
        *level = (struct level){job->vtime, queue};
    batch->instance = CONTAINER_OF(queue->idle_instances.next, struct instance, idle_link);
    batch->is_single_threaded = queue_choose_single_thread(queue);
    batch->is_contended = queue->queued + queue->running > 1;
    batch->count = batch->rows = 0;
    batch->estimate = 0;
    batch->was_split = false;
    batch->started = scheduler->now;
    list_remove(&batch->instance->idle_link);
    scheduler->running_batches++;
    /* The rest of the staging area is for padding and outputs. */
    size_t room =
        MIN(batch->instance->staging.capacity / 4, queue_batch_bytes(queue, batch->is_single_threaded));
    struct selection selection = {.batch = batch,
                                  .first = job,
                                  .most_jobs =
                                      job->fit.rows ? MIN(queue_fair_share(queue), MAX_BATCH_JOBS) : 1,
                                  .most_rows = queue->model->batching.max_rows,
                                  .room = room,
                                  .looks = LOOKS_PER_BATCH};
    struct list *passed = &queue->heads;
    do
        select_job(scheduler, &selection, job);
    while (batch->count < selection.most_jobs && batch->rows < selection.most_rows &&
           selection.room >= selection.first->input_bytes / 2 / MAX(selection.first->fit.rows, 1) &&
           (job = find_next_member(&selection, &passed)));
    queue->busy_until = scheduler->now + 2 * batch->estimate;
    queue_update(scheduler, queue, 0);
    if (scheduler->running_batches == scheduler->shared_workers)
        list_for_each(struct version_queue, other, &scheduler->ready, ready_link)
            queue_update(scheduler, other, 0);
}
