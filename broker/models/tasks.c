#include "broker/models/tasks.h"

#include <errno.h>
#include <stdio.h>

#include "shared/util/error.h"

void task_queue_init(struct task_queue *queue, struct engine *engine, struct registry *registry)
{
    *queue = (struct task_queue){.engine = engine, .registry = registry};
    list_init(&queue->tasks);
}

static bool is_first_of_its_model(const struct task_queue *queue, const struct task *task)
{
    list_for_each(struct task, earlier, &queue->tasks, link)
        if (earlier == task || (task->model[0] && strcmp(earlier->model, task->model) == 0))
            return earlier == task;
    return false;
}

/* In a broker that is stopping, each task gives up at its next step, so none needs to wait. */
static struct task *find_ready(const struct task_queue *queue, enum task_thread thread)
{
    bool is_stopping = queue->engine->core.state > BROKER_OPERATIONAL;
    list_for_each(struct task, task, &queue->tasks, link)
        if (task->type->thread == thread && !task->status &&
            !(queue->loading && strcmp(queue->loading, task->model) == 0) &&
            (is_stopping ||
             ((!task->type->is_ready || task->type->is_ready(task)) && is_first_of_its_model(queue, task))))
            return task;
    return NULL;
}

static void *run_updater(void *argument);

/* With the lock held. */
static imux_status add_updater(struct task_queue *queue, imux_error *error)
{
    struct updater *updater = &queue->updaters[queue->updater_count];
    updater->queue = queue;
    if ((errno = pthread_create(&updater->thread, NULL, run_updater, updater)) != 0)
        return error_from_errno(error, "cannot start an updater thread");
    queue->updater_count++;
    return IMUX_OK;
}

bool task_queue_step(struct task_queue *queue, size_t status_index)
{
    enum task_thread thread = status_index == THREAD_LOADER ? ON_LOADER : ON_UPDATER;
    struct engine *engine = queue->engine;
    struct task *task = find_ready(queue, thread);
    if (!task)
        return false;
    task->status = &engine->core.page->threads[status_index];
    /* If no further updater can be started, the present ones do the work. */
    if (++queue->in_step[thread] == queue->updater_count && thread == ON_UPDATER &&
        queue->updater_count < MAX_UPDATERS && !queue->stop_requested)
        add_updater(queue, NULL);
    engine_unlock(engine);
    bool is_done = task->type->step(task, queue->registry);
    engine_lock(engine);
    task->status = NULL;
    queue->in_step[thread]--;
    pthread_cond_broadcast(&engine->models_changed);
    if (is_done) {
        list_remove(&task->link);
        queue->counts[thread]--;
        engine_unlock(engine);
        task->type->finish(task, queue->registry);
        engine_lock(engine);
    }
    engine_check_latch(engine);
    return true;
}

static void *run_updater(void *argument)
{
    struct updater *updater = argument;
    struct task_queue *queue = updater->queue;
    struct engine *engine = queue->engine;
    pthread_setname_np(pthread_self(), "imux-updater");
    engine_lock(engine);
    while (task_queue_step(queue, THREAD_FIRST_UPDATER + (size_t)(updater - queue->updaters)) ||
           (!queue->stop_requested && engine_wait(engine, &engine->models_changed, NEVER)))
        ;
    engine_unlock(engine);
    return NULL;
}

bool task_queue_has(const struct task_queue *queue, const char *model)
{
    list_for_each(struct task, task, &queue->tasks, link)
        if (strcmp(task->model, model) == 0)
            return true;
    return false;
}

bool task_queue_is_stepping(const struct task_queue *queue, const char *model)
{
    list_for_each(struct task, task, &queue->tasks, link)
        if (task->status && strcmp(task->model, model) == 0)
            return true;
    return false;
}

void task_queue_add(struct task_queue *queue, struct task *task, const char *model)
{
    snprintf(task->model, sizeof task->model, "%s", model);
    list_append(&queue->tasks, &task->link);
    queue->counts[task->type->thread]++;
    pthread_cond_broadcast(&queue->engine->models_changed);
}

imux_status task_queue_start_updaters(struct task_queue *queue, imux_error *error)
{
    engine_lock(queue->engine);
    imux_status status = add_updater(queue, error);
    engine_unlock(queue->engine);
    return status;
}

void task_queue_stop_updaters(struct task_queue *queue)
{
    engine_lock(queue->engine);
    queue->stop_requested = true;
    pthread_cond_broadcast(&queue->engine->models_changed);
    engine_unlock(queue->engine);
    for (size_t i = 0; i < queue->updater_count; i++)
        pthread_join(queue->updaters[i].thread, NULL);
}
