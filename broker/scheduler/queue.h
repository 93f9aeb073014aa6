/* The order of a model's waiting jobs, and whether one should start. For the scheduler's own files. */
#pragma once

#include "broker/scheduler/scheduler.h"
#include "shared/util/clock.h"

/* Also the estimate for a model that has not run yet. Beyond it, how long makes no difference. */
#define LONGEST_ESTIMATE (10 * MILLISECOND)

/* Call after each change to a queue, with the change to its waiting time. */
void queue_update(struct scheduler *scheduler, struct version_queue *queue, int64_t added_time);

/* For a batch that starts: whether there are, or just were, jobs enough for one run on each core, which
 * spares the runtime's threads their hand-offs.
 */
bool queue_choose_single_thread(struct version_queue *queue);

/* The jobs that one batch should take, so that a back end on one core leaves work for the others. */
size_t queue_fair_share(const struct version_queue *queue);

/* The bytes of input up to which a batch pays. */
size_t queue_batch_bytes(const struct version_queue *queue, bool is_single_threaded);

/* Adds to the account's virtual run time, and moves its head in this queue, if any, accordingly. */
void queue_charge(const struct scheduler *scheduler, struct account *account,
                  const struct version_queue *queue, int64_t time);

/*
 * A queue that lacks instances falls behind the others. This moves its accounts up to the present together,
 * which keeps what they owe each other, and so their weights.
 */
void queue_catch_up(const struct scheduler *scheduler, const struct batch *ending);

static inline struct job *job_next_sibling(const struct job *job)
{
    return CONTAINER_OF(job->siblings.next, struct job, siblings);
}
