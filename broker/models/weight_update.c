#include "broker/models/weight_update.h"

#include <fcntl.h>

#include "broker/core/access.h"
#include "broker/engine/execution.h"
#include "broker/engine/thread_status.h"
#include "broker/executor/weights.h"
#include "shared/util/error.h"

static imux_status find_queue(struct engine *engine, const struct client *asker, const char *name,
                              struct version_queue **queue, imux_error *error)
{
    engine_lock(engine);
    imux_status status = core_require_operational(&engine->core, error);
    if (status == IMUX_OK)
        status = access_find_updatable(&engine->core.scheduler, &asker->identity, name, queue, error);
    engine_unlock(engine);
    return status;
}

/* It gives up if the broker is told to stop, which a run that never ends must not prevent. */
static imux_status pause_until_idle(struct engine *engine, struct version_queue *queue, imux_error *error)
{
    imux_status status;
    engine_lock(engine);
    scheduler_pause(&engine->core.scheduler, queue, true);
    while ((status = core_require_operational(&engine->core, error)) == IMUX_OK && queue->running > 0)
        pthread_cond_wait(&engine->loader_needed, &engine->lock);
    engine_unlock(engine);
    return status;
}

static imux_status commit_traced(struct engine *engine, const struct client *asker,
                                 const struct loaded_model *model, const struct weights_file *update,
                                 imux_error *error)
{
    struct thread_status *thread = &engine->core.page->threads[THREAD_LOADER];
    running_note_requests(thread, asker, 1, 0);
    thread_status_begin(thread, TASK_UPDATING, model->config->name, model->config->load_time, clock_now());
    imux_status status = weights_commit(model->weights, update, error);
    if (status == IMUX_OK || !error->fatal)
        thread_status_end(thread);
    return status;
}

static imux_status commit_between_batches(struct engine *engine, const struct client *asker,
                                          struct version_queue *queue, const struct weights_file *update,
                                          imux_error *error)
{
    imux_status status = pause_until_idle(engine, queue, error);
    if (status == IMUX_OK)
        status = commit_traced(engine, asker, queue->model, update, error);
    /* Before the queue moves, since such a failure may have left the weights half replaced. */
    if (status != IMUX_OK && error->fatal)
        fatal_latch_set(&engine->latch, error);
    engine_lock(engine);
    scheduler_pause(&engine->core.scheduler, queue, false);
    engine_unlock(engine);
    return status;
}

static imux_status update_model(struct engine *engine, const struct client *asker,
                                struct version_queue *queue, const struct weights_file *update,
                                uint64_t *version, imux_error *error)
{
    struct weights *weights = queue->model->weights;
    if (!weights)
        return error_set(error, IMUX_UNSUPPORTED, "back end %s has no weights that can be updated",
                         queue->model->backend->name);
    TRY(quarantine_check_request(&queue->quarantine, asker->sender, 0, clock_now(), error));
    imux_status status = weights_draft(weights, update, error);
    if (status == IMUX_OK)
        status = commit_between_batches(engine, asker, queue, update, error);
    weights_drop_draft(weights);
    *version = weights->version;
    return status;
}

imux_status updating_carry_out(struct engine *engine, const struct client *asker, int file, uint64_t *version,
                               imux_error *error)
{
    static const int needed_seals = F_SEAL_WRITE | F_SEAL_SHRINK;
    struct weights_file update;
    struct version_queue *queue;
    int seals = fcntl(file, F_GET_SEALS);
    if (seals < 0 || (seals & needed_seals) != needed_seals)
        return error_set(error, IMUX_PROTOCOL_ERROR,
                         "weights must come in a memfd that is sealed against change");
    TRY(weights_file_map(&update, file, error));
    imux_status status = find_queue(engine, asker, update.header.model, &queue, error);
    if (status == IMUX_OK &&
        (status = update_model(engine, asker, queue, &update, version, error)) != IMUX_OK)
        error_add_context(error, "model '%s'", update.header.model);
    weights_file_unmap(&update);
    return status;
}
