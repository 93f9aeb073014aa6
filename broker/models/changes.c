#include "broker/models/changes.h"

#include <inttypes.h>
#include <malloc.h>
#include <stdlib.h>

#include "broker/engine/workers.h"
#include "broker/models/model_log.h"
#include "shared/util/error.h"

/* Only the loader changes the services, so it reads them without the lock. */
static imux_status find_service(const struct registry *registry, const char *name, struct service **service,
                                imux_error *error)
{
    return scheduler_find_service(&registry->engine->core.scheduler, name, service, error);
}

/* Journals the catalog with this entry, or without the name if it is NULL. */
static imux_status commit(struct registry *registry, const char *name, const struct journal_entry *entry,
                          imux_error *error)
{
    json_t *entries = json_copy(registry->entries);
    imux_status status = json_object_size(entries) == json_object_size(registry->entries) && entries
                             ? IMUX_OK
                             : error_set(error, IMUX_OUT_OF_MEMORY, "no memory for the journal of models");
    if (status == IMUX_OK && entry)
        status = journal_entry_store(entries, name, entry, error);
    else
        json_object_del(entries, name);
    if (status == IMUX_OK)
        status = journal_write(registry->restart_state->journal, entries, error);
    json_decref(status == IMUX_OK ? registry->entries : entries);
    if (status == IMUX_OK)
        registry->entries = entries;
    return status;
}

/*
 * Waits for the requests that a version still has. If the broker is told to stop meanwhile, which a run that
 * never ends must not prevent, it returns false and leaves the version to registry_close.
 */
static bool retire(struct registry *registry, struct version_queue *queue)
{
    struct engine *engine = registry->engine;
    if (!queue)
        return true;
    engine_lock(engine);
    engine->outgoing = queue;
    while (queue->references > 0 && engine->core.state == BROKER_OPERATIONAL)
        pthread_cond_wait(&engine->loader_needed, &engine->lock);
    engine->outgoing = NULL;
    bool is_unused = queue->references == 0;
    if (is_unused)
        core_forget_queue(&engine->core, queue);
    engine_unlock(engine);
    if (is_unused)
        registry_drop_version(registry, CONTAINER_OF(queue, struct model_version, queue));
    return is_unused;
}

static imux_status prepare(struct registry *registry, struct model_version *version,
                           struct journal_entry *entry, imux_error *error)
{
    entry->version++;
    entry->stamp = version_stamp(version);
    TRY(registry_load_version(registry, version, error));
    entry->since = clock_now();
    TRY(commit(registry, version_config(version)->name, entry, error));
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
    struct service *service;
    TRY(check_name_is_free(registry, name, error));
    /* A reload from a file of another name must not rename it. */
    if (json_object_set_new(entry->changes, "name", json_string(name)) != 0)
        return error_set(error, IMUX_OUT_OF_MEMORY, "no memory for the model's name");
    TRY(workers_start(engine, config_workers_for(registry->config, json_object_size(registry->entries) + 1),
                      error));
    TRY(registry_create_service(name, &service, error));
    imux_status status = prepare(registry, version, entry, error);
    if (status != IMUX_OK) {
        free(service);
        return status;
    }
    engine_lock(engine);
    registry_switch(registry, service, version, entry);
    scheduler_add_service(&engine->core.scheduler, service);
    engine_unlock(engine);
    return IMUX_OK;
}

static imux_status load(struct registry *registry, json_t *settings, struct service **service,
                        imux_error *error)
{
    struct journal_entry entry = {.changes = settings};
    struct model_version *version;
    TRY(registry_create_version(registry, NULL, &entry, &version, error));
    imux_status status = add(registry, version, &entry, error);
    if (status == IMUX_OK)
        *service = version->queue.service;
    else
        registry_drop_version(registry, version);
    return status;
}

static imux_status replace(struct registry *registry, struct service *service, struct journal_entry *entry,
                           imux_error *error)
{
    struct model_version *version;
    TRY(registry_create_version(registry, service->name, entry, &version, error));
    imux_status status = prepare(registry, version, entry, error);
    if (status != IMUX_OK) {
        registry_drop_version(registry, version);
        return status;
    }
    struct version_queue *old = service->queue;
    engine_lock(registry->engine);
    registry_switch(registry, service, version, entry);
    engine_unlock(registry->engine);
    retire(registry, old);
    return IMUX_OK;
}

static imux_status reload(struct registry *registry, struct service *service, json_t *settings,
                          imux_error *error)
{
    struct journal_entry entry;
    journal_entry_find(registry->entries, service->name, &entry);
    if (json_object_update_missing(settings, entry.changes) != 0)
        return error_set(error, IMUX_OUT_OF_MEMORY, "no memory for the model's settings");
    entry.changes = settings;
    imux_status status = replace(registry, service, &entry, error);
    if (status != IMUX_OK && service->queue)
        error_add_context(error, "version %" PRIu64 " is still served", service->queue->version);
    return status;
}

static imux_status unload(struct registry *registry, struct service *service, imux_error *error)
{
    TRY(commit(registry, service->name, NULL, error));
    engine_lock(registry->engine);
    scheduler_remove_service(&registry->engine->core.scheduler, service);
    engine_unlock(registry->engine);
    if (retire(registry, service->queue))
        free(service);
    else
        registry->abandoned = service;
    return IMUX_OK;
}

static imux_status apply(struct registry *registry, const struct change *change, const char **name,
                         uint64_t *version, imux_error *error)
{
    struct service *service;
    if (change->kind == CHANGE_LOAD)
        TRY(load(registry, change->settings, &service, error));
    else
        TRY(find_service(registry, change->name, &service, error));
    if (change->kind == CHANGE_RELOAD)
        TRY(reload(registry, service, change->settings, error));
    *name = change->kind == CHANGE_LOAD ? service->name : change->name;
    *version = service->queue ? service->queue->version : 0;
    return change->kind == CHANGE_UNLOAD ? unload(registry, service, error) : IMUX_OK;
}

imux_status changes_apply(struct registry *registry, const struct change *change, json_t **answer,
                          imux_error *error)
{
    const char *name;
    uint64_t version;
    imux_status status = apply(registry, change, &name, &version, error);
    malloc_trim(0);
    if (status != IMUX_OK) {
        log_line("cannot %s a model: %s", change_name(change->kind), error->message);
        return status;
    }
    log_line("%sed model '%s', version %" PRIu64, change_name(change->kind), name, version);
    *answer = json_pack("{sssI}", "name", name, "version", (json_int_t)version);
    return *answer ? IMUX_OK
                   : error_set(error, IMUX_OUT_OF_MEMORY, "it is done, but no memory is left to say so");
}
