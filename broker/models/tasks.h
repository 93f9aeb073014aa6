/*
 * The queue of work on models: loads, reloads and unloads for the loader thread, and weight updates for the
 * updater threads. A task that must wait for requests to end steps aside, so that it holds up no other model.
 * The tasks of one model run in the order of their arrival.
 */
#pragma once

#include "broker/engine/engine.h"

enum task_thread { ON_LOADER, ON_UPDATER };

struct task;
struct registry;

struct task_type {
    enum task_thread thread;
    /* Whether the next step would not have to wait. NULL if it never would. With the lock held. A broker that
     * is stopping does not ask. */
    bool (*is_ready)(const struct task *task);
    /* Without the lock. Returns true after the last step. */
    bool (*step)(struct task *task, struct registry *registry);
    /* Replies, and frees the task. Without the lock. */
    void (*finish)(struct task *task, struct registry *registry);
};

struct task {
    const struct task_type *type;
    struct list link;
    struct thread_status *status; /* of the thread that is in a step, or NULL. Under the lock. */
    char model[IMUX_MAX_NAME +
               1]; /* later tasks of this model wait for it; "" holds up none. Under the lock. */
};

struct task_queue {
    struct engine *engine;
    struct registry *registry;

    /* The engine's lock guards these. */
    struct list tasks;
    size_t counts[2], in_step[2]; /* of tasks, by thread */
    const char *loading;          /* a model that is being loaded on demand, and whose tasks wait for that */
    bool stop_requested;
    size_t updater_count;
    struct updater {
        struct task_queue *queue;
        pthread_t thread;
    } updaters[MAX_UPDATERS];
};

void task_queue_init(struct task_queue *queue, struct engine *engine, struct registry *registry);

/* Takes the task, whose `type` is set. With the lock held. */
void task_queue_add(struct task_queue *queue, struct task *task, const char *model);

/* With the lock held. */
bool task_queue_has(const struct task_queue *queue, const char *model);
bool task_queue_is_stepping(const struct task_queue *queue, const char *model);

/*
 * Runs one step that is ready, as THREAD_LOADER or as one of the updaters, and releases the lock meanwhile.
 * Returns false if there is none.
 */
bool task_queue_step(struct task_queue *queue, size_t status_index);

/* Starts the first. Another starts whenever all are busy, so that a paused model need not wait. */
imux_status task_queue_start_updaters(struct task_queue *queue, imux_error *error);

/* The broker is stopping. The updaters end their tasks first. */
void task_queue_stop_updaters(struct task_queue *queue);
