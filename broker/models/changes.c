#include "broker/models/changes.h"

#include <inttypes.h>

#include <stdio.h>
#include <stdlib.h>

#include "broker/executor/model_memo.h"
#include "broker/models/model_log.h"
#include "broker/models/registry.h"
#include "broker/models/version.h"
#include "shared/util/error.h"
#include "shared/util/log.h"

enum { MAX_WAITING_CHANGES = 1024 };

struct change {
    struct task task;
    enum change_kind kind;
    json_t *command;  /* owns the next two */
    const char *name; /* NULL for a load that leaves it to the file's */
    json_t *settings; /* NULL for an unload */
    struct change_reply reply;

    /* The outcome */
    imux_error error;
    uint64_t version;
    struct model_version *outgoing; /* the one that it has replaced or unloaded, until that is gone */
};

const char *change_name(enum change_kind kind)
{
    static const char *const names[CHANGE_KINDS] = {"load", "reload", "unload"};
    return names[kind];
}

static imux_status prepare(struct registry *registry, struct model_version *version,
                           struct journal_entry *entry, imux_error *error)
{
    entry->version++;
    entry->copy.text[0] = '\0';
    version_take_files(version, entry);
    TRY(registry_load_version(registry, version, ACTIVITY_LOADING, error));
    entry->since = clock_now();
    TRY(registry_commit(registry, version_config(version)->name, entry, error));
    model_log_version(version);
    return IMUX_OK;
}

static imux_status check_name_is_free(const struct registry *registry, const char *name, imux_error *error)
{
    if (json_object_get(registry->entries, name))
        return error_set(error, IMUX_ALREADY_EXISTS,
                         "model '%s' is loaded already; reload it, or give this one another name", name);
    if (json_object_size(registry->entries) == MAX_MODELS)
        return error_set(error, IMUX_INVALID_ARGUMENT, "the broker serves at most %d models", MAX_MODELS);
    return IMUX_OK;
}

static imux_status add(struct registry *registry, struct model_version *version, struct journal_entry *entry,
                       imux_error *error)
{
    struct engine *engine = registry->engine;
    const char *name = version_config(version)->name;
    struct model *model;
    TRY(check_name_is_free(registry, name, error));
    /* A reload from a file of another name must not rename it. */
    if (json_object_set_new(entry->changes, "name", json_string(name)) != 0)
        return error_set(error, IMUX_OUT_OF_MEMORY, "no memory for the model's name");
    TRY(registry_start_workers(registry, 1, error));
    TRY(registry_create_model(name, &model, error));
    imux_status status = prepare(registry, version, entry, error);
    if (status != IMUX_OK) {
        free(model);
        return status;
    }
    registry_switch(registry, model, version, entry);
    engine_lock(engine);
    model_table_add(&engine->core.models, model);
    engine_unlock(engine);
    return IMUX_OK;
}

static imux_status load(struct registry *registry, struct change *change, imux_error *error)
{
    struct journal_entry entry = {.changes = change->settings};
    struct model_version *version;
    TRY(registry_create_version(registry, NULL, &entry, &version, error));
    imux_status status = add(registry, version, &entry, error);
    if (status != IMUX_OK) {
        registry_drop_version(registry, version);
        return status;
    }
    change->name = version->model->name;
    change->version = version->number;
    return IMUX_OK;
}

static imux_status reload(struct registry *registry, struct change *change, struct model *model,
                          imux_error *error)
{
    struct journal_entry entry;
    struct model_version *version;
    journal_entry_find(registry->entries, model->name, &entry);
    if (json_object_update_missing(change->settings, entry.changes) != 0)
        return error_set(error, IMUX_OUT_OF_MEMORY, "no memory for the model's settings");
    entry.changes = change->settings;
    TRY(registry_start_workers(registry, !model->current || !model->current->loaded.is_loaded, error));
    TRY(registry_create_version(registry, model->name, &entry, &version, error));
    model_memo_forget(version_config(version)); /* The admin says that the files have changed. */
    imux_status status = prepare(registry, version, &entry, error);
    if (status != IMUX_OK) {
        registry_drop_version(registry, version);
        return status;
    }
    change->outgoing = model->current;
    registry_switch(registry, model, version, &entry);
    change->version = version->number;
    return IMUX_OK;
}

static imux_status unload(struct registry *registry, struct change *change, struct model *model,
                          imux_error *error)
{
    TRY(registry_commit(registry, model->name, NULL, error));
    change->outgoing = model->current;
    change->version = model->current ? model->current->number : 0;
    engine_lock(registry->engine);
    core_fail_deferred(&registry->engine->core, model,
                       &(imux_error){IMUX_NOT_FOUND, false, "it has been unloaded"});
    model_table_remove(&registry->engine->core.models, model);
    model->current = NULL;
    engine_unlock(registry->engine);
    if (!change->outgoing)
        free(model);
    return IMUX_OK;
}

static imux_status apply(struct registry *registry, struct change *change, imux_error *error)
{
    struct engine *engine = registry->engine;
    struct model *model;
    engine_lock(engine);
    imux_status status = core_require_operational(&engine->core, error);
    engine_unlock(engine);
    TRY(status);
    if (change->kind == CHANGE_LOAD)
        return load(registry, change, error);
    TRY(model_table_find(&engine->core.models, change->name, &model, error));
    if (change->kind == CHANGE_UNLOAD)
        return unload(registry, change, model, error);
    status = reload(registry, change, model, error);
    if (status != IMUX_OK && model->current)
        error_add_context(error, "version %" PRIu64 " is still served", model->current->number);
    return status;
}

/* A broker that is stopping does not wait for the version's requests, and leaves it to registry_close. */
static void drop_outgoing(struct registry *registry, struct model_version *version)
{
    engine_lock(registry->engine);
    bool is_unused = version->references == 0;
    if (is_unused)
        core_forget_version(&registry->engine->core, version);
    engine_unlock(registry->engine);
    if (is_unused)
        registry_drop_version(registry, version);
}

static bool is_ready(const struct task *task)
{
    const struct change *change = CONTAINER_OF(task, struct change, task);
    return !change->outgoing || change->outgoing->references == 0;
}

/* The first step makes the change, and the second destroys the version that went out. */
static bool step(struct task *task, struct registry *registry)
{
    struct change *change = CONTAINER_OF(task, struct change, task);
    if (change->outgoing) {
        drop_outgoing(registry, change->outgoing);
        return true;
    }
    change->error.status = apply(registry, change, &change->error);
    if (!change->outgoing)
        return true;
    /* The model's later tasks are about its new version, and need not wait for the old one. */
    engine_lock(registry->engine);
    task->model[0] = '\0';
    engine_unlock(registry->engine);
    return false;
}

static void finish(struct task *task, struct registry *registry)
{
    struct change *change = CONTAINER_OF(task, struct change, task);
    json_t *answer = NULL;
    (void)registry;

    if (change->error.status != IMUX_OK) {
        log_line("cannot %s a model: %s", change_name(change->kind), change->error.message);
    } else {
        log_line("%sed model '%s', version %" PRIu64, change_name(change->kind), change->name,
                 change->version);
        if (!(answer = json_pack("{sssI}", "name", change->name, "version", (json_int_t)change->version)))
            error_write(&change->error, IMUX_OUT_OF_MEMORY, "it is done, but no memory is left to say so");
    }
    change->reply.send(&change->reply, answer, &change->error);
    json_decref(change->command);
    free(change);
}

static imux_status read_command(struct change *change, imux_error *error)
{
    change->settings = json_object_get(change->command, "model");
    change->name = json_string_value(
        json_object_get(change->kind == CHANGE_UNLOAD ? change->command : change->settings, "name"));
    if (change->kind != CHANGE_UNLOAD && !json_is_object(change->settings))
        return error_set(error, IMUX_INVALID_ARGUMENT, "%s needs 'model', an object of the model's settings",
                         change_name(change->kind));
    if (change->kind != CHANGE_LOAD && !change->name)
        return error_set(error, IMUX_INVALID_ARGUMENT, "%s needs the model's 'name'",
                         change_name(change->kind));
    return IMUX_OK;
}

static void find_model_name(const struct change *change, char name[IMUX_MAX_NAME + 1])
{
    const char *path = json_string_value(json_object_get(change->settings, "path")
                                             ?: json_object_get(change->settings, "plugin"));
    int length = IMUX_MAX_NAME;
    const char *start = change->name ?: config_file_stem(path ?: "", &length);
    snprintf(name, IMUX_MAX_NAME + 1, "%.*s", length, start);
}

imux_status change_submit(struct task_queue *queue, enum change_kind kind, json_t *command,
                          const struct change_reply *reply, imux_error *error)
{
    static const struct task_type type = {ON_LOADER, is_ready, step, finish};
    struct change change = {.task.type = &type, .kind = kind, .command = command, .reply = *reply};
    TRY(read_command(&change, error));
    if (queue->engine->core.state != BROKER_INITIALIZATION)
        TRY(core_require_operational(&queue->engine->core, error));
    if (queue->counts[ON_LOADER] >= MAX_WAITING_CHANGES)
        return error_set(error, IMUX_WOULD_BLOCK, "%d changes of models are waiting already",
                         MAX_WAITING_CHANGES);
    struct change *queued = malloc(sizeof change);
    if (!queued)
        return error_from_errno(error, "cannot allocate a change");
    *queued = change;
    json_incref(command);
    char name[IMUX_MAX_NAME + 1];
    find_model_name(&change, name);
    task_queue_add(queue, &queued->task, name);
    return IMUX_OK;
}
