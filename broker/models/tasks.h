/*
 * The queue of work on models: loads, reloads and unloads for the loader thread, and weight updates for the
 * updater thread. A task that must wait for requests to end steps aside, so that it holds up no other model.
 * The tasks of one model run in the order of their arrival.
 */
#pragma once

#include "broker/engine/engine.h"

enum task_thread { ON_LOADER, ON_UPDATER };

struct task;
struct registry;

struct task_type {
    enum task_thread thread;
    /* Whether the next step would not have to wait. With the lock held. A broker that is stopping does not
     * ask. */
    bool (*is_ready)(const struct task *task);
    /* Without the lock. Returns true after the last step. */
    bool (*step)(struct task *task, struct registry *registry);
    /* Replies, and frees the task. Without the lock. */
    void (*finish)(struct task *task, struct registry *registry);
};

struct task {
    const struct task_type *type;
    struct list link;
    char model[IMUX_MAX_NAME +
               1]; /* later tasks of this model wait for it; "" holds up none. Under the lock. */
};

struct task_queue {
    struct engine *engine;
    struct registry *registry;
    pthread_t updater;
    bool has_updater;

    /* The engine's lock guards these. */
    struct list tasks;
    size_t counts[2]; /* by thread */
    bool stop_requested;
};

void task_queue_init(struct task_queue *queue, struct engine *engine, struct registry *registry);

/* Takes the task, whose `type` is set. With the lock held. */
void task_queue_add(struct task_queue *queue, struct task *task, const char *model);

/* Runs one step that is ready, and releases the lock meanwhile. Returns false if there is none. */
bool task_queue_step(struct task_queue *queue, enum task_thread thread);

/*
 * Makes the caller the loader, until nothing is ready and `is_done`, which it calls under the lock, or until
 * the deadline. Returns `is_done`'s answer.
 */
bool task_queue_serve(struct task_queue *queue, bool (*is_done)(const struct core *core), int64_t deadline);

imux_status task_queue_start_updater(struct task_queue *queue, imux_error *error);

/* The broker is stopping. The updater ends its tasks first. */
void task_queue_stop_updater(struct task_queue *queue);
