#include "broker/models/weight_resave.h"

#include <stdlib.h>

#include "broker/models/registry.h"
#include "shared/util/log.h"

/* A later reload or unload of the model waits for this task, so the version outlives the lock. */
static bool step(struct task *task, struct registry *registry)
{
    struct engine *engine = registry->engine;
    struct model_version *version;
    imux_error error;
    engine_lock(engine);
    bool is_serving = engine->core.state == BROKER_OPERATIONAL &&
                      model_table_find_version(&engine->core.models, task->model, &version, NULL) == IMUX_OK;
    engine_unlock(engine);
    if (is_serving && version->loaded.weights &&
        weights_save_again(version->loaded.weights, &error) != IMUX_OK && error.status != IMUX_UNAVAILABLE)
        log_line("model '%s' would lose its updated weights in a restart: %s", task->model, error.message);
    return true;
}

static void finish(struct task *task, struct registry *registry)
{
    (void)registry;
    free(task);
}

/* A model that has a task already is left to the next check, so that these cannot pile up. */
void weight_resave_submit(struct task_queue *queue)
{
    static const struct task_type type = {ON_UPDATER, NULL, step, finish};
    const struct core *core = &queue->engine->core;
    engine_lock(queue->engine);
    for (size_t i = 0; core->state == BROKER_OPERATIONAL && i < core->models.count; i++) {
        const struct model *model = core->models.models[i];
        if (!model->current || weights_version(&model->current->loaded) == 0 ||
            task_queue_has(queue, model->name))
            continue;
        struct task *task = calloc(1, sizeof *task);
        if (task) {
            task->type = &type;
            task_queue_add(queue, task, model->name);
        }
    }
    engine_unlock(queue->engine);
}
