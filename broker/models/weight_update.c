#include "broker/models/weight_update.h"

#include <fcntl.h>
#include <stdlib.h>

#include "broker/core/access.h"
#include "broker/engine/thread_status.h"
#include "broker/executor/probe/probe.h"
#include "broker/executor/weights.h"
#include "broker/models/registry.h"
#include "shared/util/error.h"
#include "shared/util/log.h"

struct weight_update {
    struct task task;
    struct control_request *request;
    struct weights_file file;
    const struct model
        *awaited; /* while it waits for that to be loaded; it cannot be unloaded by name meanwhile */
    struct model_version *paused; /* from the first step to the second; no reload can replace it meanwhile */
    struct wire_control_reply reply;
};

static imux_status find_version(struct engine *engine, struct weight_update *update,
                                struct model_version **version, imux_error *error)
{
    engine_lock(engine);
    imux_status status = core_require_operational(&engine->core, error);
    if (status == IMUX_OK)
        status = access_find_updatable(&engine->core.models, &update->request->client->identity,
                                       update->task.model, version, error);
    update->awaited = status == IMUX_OK && (*version)->state != VERSION_LOADED ? (*version)->model : NULL;
    if (update->awaited)
        status = error_within(core_want_model(&engine->core, (*version)->model, clock_now(), error), error,
                              "model '%s'", update->task.model);
    engine_unlock(engine);
    return status;
}

static imux_status write_draft(const struct weight_update *update, const struct model_version *version,
                               imux_error *error)
{
    struct weights *weights = version->loaded.weights;
    if (!weights)
        return error_set(error, IMUX_UNSUPPORTED, "back end %s has no weights that can be updated",
                         version->loaded.backend.name);
    TRY(quarantine_check_request(&version->quarantine, update->request->client->sender, 0, clock_now(),
                                 error));
    imux_status status = weights_draft(weights, &update->file, error);
    if (status != IMUX_OK)
        weights_drop_draft(weights);
    return status;
}

static void set_paused(struct engine *engine, struct model_version *version, bool is_paused)
{
    engine_lock(engine);
    scheduler_pause(&engine->core.scheduler, &version->queue, is_paused);
    engine_unlock(engine);
}

/* The slow part is done while the model still serves. */
static imux_status prepare(struct weight_update *update, struct engine *engine, imux_error *error)
{
    struct model_version *version;
    TRY(find_version(engine, update, &version, error));
    if (update->awaited)
        return IMUX_OK;
    TRY(weights_file_map(&update->file, update->request->file, error));
    TRY(error_within(write_draft(update, version, error), error, "model '%s'", update->task.model));
    set_paused(engine, update->paused = version, true);
    return IMUX_OK;
}

static imux_status commit(const struct weight_update *update, struct engine *engine, imux_error *error)
{
    struct loaded_model *model = &update->paused->loaded;
    struct thread_status *thread = update->task.status;
    engine_lock(engine);
    imux_status status = core_require_operational(&engine->core, error);
    engine_unlock(engine);
    TRY(status);
    TRY(device_enter(model->device, error));
    thread_status_set_sender(thread, update->request->client, 1, 0);
    thread_status_begin(thread, ACTIVITY_UPDATING, model->config->name,
                        loaded_model_watched_time(model->config, model->config->load_time), clock_now());
    status = weights_commit(model->weights, &update->file, error);
    if (status == IMUX_OK)
        status = probe_after_update(model, error);
    if (status == IMUX_OK || !error->fatal)
        thread_status_end(thread);
    return status;
}

static bool update_is_ready(const struct task *task)
{
    const struct weight_update *update = CONTAINER_OF(task, struct weight_update, task);
    if (update->awaited)
        return !update->awaited->is_wanted;
    return !update->paused || update->paused->queue.running == 0;
}

/* The first step saves the weights and pauses the model, and the second puts them in use once it is idle. */
static bool step_update(struct task *task, struct registry *registry)
{
    struct weight_update *update = CONTAINER_OF(task, struct weight_update, task);
    struct engine *engine = registry->engine;
    imux_error *error = &update->reply.error;
    if (!update->paused)
        return prepare(update, engine, error) != IMUX_OK;
    struct weights *weights = update->paused->loaded.weights;
    /* Before the queue moves, since a fatal error may have left the weights half replaced. */
    if (error_within(commit(update, engine, error), error, "model '%s'", task->model) != IMUX_OK &&
        error->fatal)
        fatal_latch_set(&engine->latch, error);
    set_paused(engine, update->paused, false);
    weights_drop_draft(weights);
    update->reply.weights_version = weights->version;
    return true;
}

static void finish_update(struct task *task, struct registry *registry)
{
    struct weight_update *update = CONTAINER_OF(task, struct weight_update, task);
    weights_file_unmap(&update->file);
    control_request_reply(update->request, &update->reply, -1);
    control_request_destroy(update->request, registry->engine);
    free(update);
}

imux_status weight_update_submit(struct task_queue *queue, struct control_request *request, imux_error *error)
{
    static const struct task_type type = {ON_UPDATER, update_is_ready, step_update, finish_update};
    static const int needed_seals = F_SEAL_WRITE | F_SEAL_SHRINK;
    struct weights_header header;
    int seals = fcntl(request->file, F_GET_SEALS);
    if (seals < 0 || (seals & needed_seals) != needed_seals)
        return error_set(error, IMUX_PROTOCOL_ERROR,
                         "weights must come in a memfd that is sealed against change");
    TRY(weights_file_read_header(&header, request->file, error));
    struct weight_update *update = malloc(sizeof *update);
    if (!update)
        return error_from_errno(error, "cannot allocate an update");
    *update = (struct weight_update){.task.type = &type, .request = request};
    engine_lock(queue->engine);
    task_queue_add(queue, &update->task, header.model);
    engine_unlock(queue->engine);
    return IMUX_OK;
}
