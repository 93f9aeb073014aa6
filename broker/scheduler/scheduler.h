/*
 * Decides what runs next, and in which batch, by weighted fair queueing. It has no threads and no clock.
 *
 * Each client has an account, whose virtual run time grows by the time that its jobs run, divided by its
 * weight. The next job is the oldest of the account with the highest priority and the least virtual time,
 * among the models that have a free instance. Jobs that fit its batch join in the same order. An idle account
 * earns no credit.
 *
 * Batches need no delay setting. A queue is held, for about as long as a batch takes, only while more jobs
 * are known to be coming: see batch_window.h. Nor do they need a size: see batch_costs.h.
 */
#pragma once

#include "broker/executor/loaded_model.h"
#include "broker/scheduler/batch_costs.h"
#include "broker/scheduler/batch_window.h"

enum { MAX_BATCH_JOBS = 1024 };

struct account {
    uint32_t weight, priority;
    double vruntime;
    struct list heads; /* its oldest waiting job for each queue */
    struct client_history history;
};

struct job {
    struct account *account;
    struct version_queue *queue;
    struct work work;
    struct batch *batch; /* set while it runs */

    /* The scheduler's own. An account's jobs in one queue are a circular list, whose oldest is the head. */
    struct list siblings;
    struct list queue_link, account_link; /* a head's */
    double vtime; /* a head's place in the queue; for a running job, its account's next place */
    struct batch_fit fit;
    size_t input_bytes;
    int64_t estimate;
};

struct batch {
    /* The scheduler sets these. */
    struct instance *instance;
    bool is_single_threaded;
    bool is_contended; /* it has several members, or others were waiting */
    int64_t started, estimate;
    size_t count, rows;

    /* The thread that runs it sets these. */
    const _Atomic int64_t *running_since; /* 0 except while the back end has it */
    int64_t run_time;
    bool was_split; /* it failed, and its members ran again one by one */

    struct work *members[MAX_BATCH_JOBS]; /* each within a job */
};

static inline struct job *batch_job(const struct batch *batch, size_t index)
{
    return CONTAINER_OF(batch->members[index], struct job, work);
}

/* The jobs of one version of a model. */
struct version_queue {
    const struct loaded_model *model;
    uint64_t queued, running; /* jobs */
    bool is_paused;

    /* Fair queueing */
    struct list heads;          /* each account's oldest job, by priority and then by virtual time */
    struct list idle_instances; /* the one used last comes first, since its memory is warm */
    struct list ready_link;     /* linked while one of its jobs should start */

    /* Estimates */
    int64_t waiting_time;  /* the sum over the waiting jobs */
    int64_t last_run_time; /* of the last batch, for each of its jobs, like the bytes */
    size_t last_input_bytes;

    /* Batching */
    size_t waiting_rows, waiting_bytes, unbatchable; /* of the waiting jobs */
    struct batch_costs costs[2];                     /* with the back end's own threads, and with one */
    struct batch_window batch_window;
    int64_t busy_until;    /* when its latest batch is well overdue */
    struct list held_link; /* linked while it could start a batch, but for a fuller one or a shared worker */
    uint32_t single_thread_runs_left; /* the demand dips whenever a client is between two requests */
};

/* One priority. */
struct level {
    double vtime; /* the furthest of the jobs that have started: where an account that was idle joins in */
    const struct version_queue *vtime_source; /* that job's */
};

struct scheduler {
    /*
     * A model's second batch at a time starts only while fewer than this many run in all. With a further
     * worker for each further model, one is then free for any model that has nothing running.
     */
    uint32_t shared_workers;
    uint32_t running_batches;
    struct list ready, held;
    int64_t now;
    int64_t backlog; /* the ready queues' waiting time */
    struct level levels[PRIORITY_LEVELS];
};

void account_init(struct account *account, uint32_t weight, uint32_t priority);

void scheduler_init(struct scheduler *scheduler);

void version_queue_init(struct version_queue *queue, const struct loaded_model *model);

/* A paused queue takes jobs, and starts none. */
void scheduler_pause(struct scheduler *scheduler, struct version_queue *queue, bool is_paused);

/* Tells it the time, which never goes backwards. */
void scheduler_advance(struct scheduler *scheduler, int64_t now);

/* The job's `account`, `queue` and `work` are set. */
void scheduler_add(struct scheduler *scheduler, struct job *job);

static inline bool job_is_waiting(const struct job *job)
{
    return list_is_linked(&job->siblings);
}

/* Moves the job that was added last to just behind another of the same account and queue. Both are waiting.
 */
void scheduler_put_behind(struct job *job, struct job *older);

/* Takes back a job that is waiting. The account's next job for that model takes its place. */
void scheduler_remove(struct scheduler *scheduler, struct job *job);

static inline bool scheduler_has_work(const struct scheduler *scheduler)
{
    return scheduler->backlog > 0;
}

static inline bool scheduler_lacks_worker_for(const struct scheduler *scheduler,
                                              const struct version_queue *queue)
{
    return queue->running > 0 && scheduler->running_batches >= scheduler->shared_workers;
}

/* The job that should start now, or NULL. */
struct job *scheduler_next(const struct scheduler *scheduler);

/* Starts that job, with those that can share its run. */
void scheduler_start(struct scheduler *scheduler, struct job *job, struct batch *batch);

/* `successes` counts the jobs that succeeded. */
void scheduler_finish(struct scheduler *scheduler, struct batch *batch, size_t successes, int64_t run_time);
