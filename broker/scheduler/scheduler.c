#include "broker/scheduler/scheduler.h"

#include "broker/scheduler/queue.h"

void scheduler_init(struct scheduler *scheduler)
{
    *scheduler = (struct scheduler){.shared_workers = UINT32_MAX};
    list_init(&scheduler->ready);
    list_init(&scheduler->held);
}

void version_queue_init(struct version_queue *queue, const struct loaded_model *model)
{
    *queue = (struct version_queue){.model = model, .last_run_time = LONGEST_ESTIMATE};
    list_init(&queue->heads);
    list_init(&queue->idle_instances);
    for (uint32_t i = 0; i < model->instance_count; i++)
        list_append(&queue->idle_instances, &model->instances[i]->idle_link);
}

void account_init(struct account *account, uint32_t weight, uint32_t priority)
{
    *account = (struct account){.weight = weight, .priority = priority};
    list_init(&account->heads);
}

void scheduler_finish(struct scheduler *scheduler, struct batch *batch, size_t successes, int64_t run_time)
{
    struct version_queue *queue = batch_job(batch, 0)->queue;
    size_t input_bytes = 0;
    queue_catch_up(scheduler, batch);
    for (size_t i = 0; i < batch->count; i++) {
        struct job *job = batch_job(batch, i);
        int64_t share =
            batch->count == 1 ? run_time : run_time * (int64_t)job->fit.rows / (int64_t)batch->rows;
        queue_charge(scheduler, job->account, queue, share - job->estimate);
        input_bytes += job->input_bytes;
        job->batch = NULL;
        if (job->fit.rows && list_is_empty(&job->account->heads))
            batch_window_note_departure(&queue->batch_window, &job->account->history, scheduler->now,
                                        run_time);
    }
    list_prepend(&queue->idle_instances, &batch->instance->idle_link);
    queue->running -= batch->count;
    scheduler->running_batches--;

    /* A failure may have come early, and tells nothing of the next run. */
    if (successes > 0 && successes == batch->count) {
        queue->last_run_time = run_time / (int64_t)successes;
        queue->last_input_bytes = input_bytes / successes;
        /* A batch that had to be taken apart counts with all of its time, so that its size is avoided. */
        if (batch->is_contended && batch->rows > 0)
            batch_costs_add(&queue->costs[batch->is_single_threaded], input_bytes, run_time);
    }
    queue_update(scheduler, queue, 0);
    if (scheduler->running_batches + 1 == scheduler->shared_workers)
        scheduler_advance(scheduler, scheduler->now);
}
