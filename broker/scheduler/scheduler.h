/*
 * Decides what runs next, and with what. No threads, no clock.
 *
 * Each client has an account, which is charged for the time that its jobs run, divided by its weight. The
 * next job is the oldest of the account with the highest priority and the least charged, among the models
 * that have a free instance. Jobs that fit join it in the same order. An account earns nothing while it is
 * idle.
 *
 * Batches need no delay setting. A model is held, for about as long as a batch takes, only while it is known
 * that more jobs are about to come: see gathering.h.
 */
#pragma once

#include "broker/core/quarantine.h"
#include "broker/core/request_stats.h"
#include "broker/executor/loaded_model.h"
#include "broker/scheduler/batch_window.h"

enum { MAX_BATCH_JOBS = 1024 };

struct account {
    uint32_t weight, priority;
    double vruntime;
    struct list heads; /* its oldest waiting job for each model */
    struct client_history history;
};

struct job {
    struct account *account;
    struct version_queue *queue;
    struct work work;
    struct batch *batch; /* set while it runs */

    /* The scheduler's own. An account's jobs for one model form a ring, which the oldest leads. */
    struct list ring;
    struct list queue_link, account_link; /* a leader's */
    double vtime;                         /* a leader's place; a running job's account's next one */
    struct batch_fit fit;
    size_t input_bytes;
    int64_t estimate;
};

struct batch {
    struct instance *instance;
    const struct thread_status *thread; /* of the thread that runs it */
    int64_t started, estimate;
    size_t count, rows;
    struct work *members[MAX_BATCH_JOBS]; /* each within a job */
};

static inline struct job *batch_job(const struct batch *batch, size_t index)
{
    return CONTAINER_OF(batch->members[index], struct job, work);
}

/* A name that is served, through all of its versions. */
struct service {
    struct version_queue *queue; /* the current version's; NULL if that could not be loaded after a restart */
    imux_error load_error;       /* then, why */
    uint64_t batches;
    uint64_t rows; /* of all its batches; a job that cannot share one counts as 1 */
    int64_t total_run_time;
    struct request_stats stats;
    char name[IMUX_MAX_NAME + 1];
};

/* One version of a model. Once it is replaced, it still runs the jobs that it has. */
struct version_queue {
    const struct loaded_model *model;
    struct service *service;
    uint64_t version;
    struct quarantine quarantine;
    size_t references;          /* requests that have not ended */
    struct list heads;          /* by priority, then by turn */
    struct list idle_instances; /* the one used last comes first, since its memory is warm */
    struct list ready_link;     /* linked while one of its jobs should start */
    int64_t waiting_time;       /* the sum of the waiting jobs' estimates */
    int64_t last_run_time;      /* of the last batch, for each of its jobs, like the bytes */
    size_t last_input_bytes;
    size_t waiting_rows, unbatchable; /* of the waiting jobs */
    bool is_paused;
    uint32_t single_thread_runs_left; /* the demand dips whenever a client is between two requests */
    struct batch_window batch_window;
    int64_t busy_until;    /* when its latest batch is well overdue */
    struct list held_link; /* linked while it could start a batch, but a fuller one is coming */
    uint64_t queued, running;
};

/* One priority. */
struct level {
    double vtime; /* the furthest of the jobs that have started: where an account that was idle joins in */
    const struct version_queue *vtime_source; /* that job's */
};

struct scheduler {
    size_t service_count;
    struct list ready, held;
    int64_t now;
    int64_t backlog; /* the ready queues' waiting time */
    struct level levels[PRIORITY_LEVELS];
    struct service *services[MAX_MODELS]; /* sorted by name */
};

void account_init(struct account *account, uint32_t weight, uint32_t priority);

void scheduler_init(struct scheduler *scheduler);

void version_queue_init(struct version_queue *queue, const struct loaded_model *model,
                        struct service *service, uint64_t version);

/* The caller owns the service. There is room for it, and no other has its name. */
void scheduler_add_service(struct scheduler *scheduler, struct service *service);
void scheduler_remove_service(struct scheduler *scheduler, const struct service *service);

imux_status scheduler_find_service(const struct scheduler *scheduler, const char *name,
                                   struct service **service, imux_error *error);

/* IMUX_QUARANTINED while it is disabled. */
imux_status service_check(const struct service *service, int64_t now, imux_error *error);

/* The current version. */
imux_status scheduler_find(const struct scheduler *scheduler, const char *name, struct version_queue **queue,
                           imux_error *error);

/* A paused queue takes jobs, and starts none. */
void scheduler_pause(struct scheduler *scheduler, struct version_queue *queue, bool is_paused);

/* Tells it the time, which never goes backwards. */
void scheduler_advance(struct scheduler *scheduler, int64_t now);

/* The job's `account`, `queue` and `work` are set. */
void scheduler_add(struct scheduler *scheduler, struct job *job);

static inline bool job_is_waiting(const struct job *job)
{
    return list_is_linked(&job->ring);
}

/* Moves the job that was added last to just behind another of the same account and queue. Both are waiting.
 */
void scheduler_put_behind(struct job *job, struct job *older);

/* Takes back a job that is waiting. The account's next job for that model inherits its turn. */
void scheduler_remove(struct scheduler *scheduler, struct job *job);

/* The job that should start now, or NULL. */
struct job *scheduler_next(const struct scheduler *scheduler);

/* Starts that job, with those that can share its run. */
void scheduler_start(struct scheduler *scheduler, struct job *job, struct batch *batch);

/* `successes` counts the jobs that succeeded. */
void scheduler_finish(struct scheduler *scheduler, struct batch *batch, size_t successes, int64_t run_time);
