#include "broker/models/changes.h"

#include <inttypes.h>
#include <malloc.h>
#include <stdlib.h>

#include "broker/engine/workers.h"
#include "broker/models/model_log.h"
#include "shared/util/error.h"

/* Only the loader changes the services, so it reads them without the lock. */
static imux_status find_service(const struct catalog *catalog, const char *name, struct service **service,
                                imux_error *error)
{
    return scheduler_find_service(&catalog->engine->core.scheduler, name, service, error);
}

/* Journals the catalog with this entry, or without the name if it is NULL. */
static imux_status commit(struct catalog *catalog, const char *name, const struct entry *entry,
                          imux_error *error)
{
    json_t *entries = json_copy(catalog->entries);
    imux_status status = json_object_size(entries) == json_object_size(catalog->entries) && entries
                             ? IMUX_OK
                             : error_set(error, IMUX_OUT_OF_MEMORY, "no memory for the journal of models");
    if (status == IMUX_OK && entry)
        status = entry_store(entries, name, entry, error);
    else
        json_object_del(entries, name);
    if (status == IMUX_OK)
        status = journal_write(catalog->estate->journal, entries, error);
    json_decref(status == IMUX_OK ? catalog->entries : entries);
    if (status == IMUX_OK)
        catalog->entries = entries;
    return status;
}

/*
 * Waits for the requests that a version still has. If the broker is told to stop meanwhile, which a run that
 * never ends must not prevent, it returns false and leaves the version to catalog_close.
 */
static bool retire(struct catalog *catalog, struct model_queue *queue)
{
    struct engine *engine = catalog->engine;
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
        catalog_drop_version(catalog, CONTAINER_OF(queue, struct version, queue));
    return is_unused;
}

static imux_status prepare(struct catalog *catalog, struct version *version, struct entry *entry,
                           imux_error *error)
{
    entry->version++;
    entry->stamp = version_stamp(version);
    TRY(catalog_load_version(catalog, version, error));
    entry->since = clock_now();
    TRY(commit(catalog, version_config(version)->name, entry, error));
    announcement_of(version);
    return IMUX_OK;
}

static imux_status check_name_is_free(const struct catalog *catalog, const char *name, imux_error *error)
{
    if (json_object_get(catalog->entries, name))
        return error_set(error, IMUX_ALREADY_EXISTS,
                         "model '%s' is loaded already; reload it, or give this one another name", name);
    if (json_object_size(catalog->entries) == MAX_MODELS)
        return error_set(error, IMUX_INVALID_ARGUMENT, "the broker serves at most %d models", MAX_MODELS);
    return IMUX_OK;
}

static imux_status add(struct catalog *catalog, struct version *version, struct entry *entry,
                       imux_error *error)
{
    struct engine *engine = catalog->engine;
    const char *name = version_config(version)->name;
    struct service *service;
    TRY(check_name_is_free(catalog, name, error));
    /* A reload from a file of another name must not rename it. */
    if (json_object_set_new(entry->changes, "name", json_string(name)) != 0)
        return error_set(error, IMUX_OUT_OF_MEMORY, "no memory for the model's name");
    TRY(workers_start(engine, config_workers_for(catalog->config, json_object_size(catalog->entries) + 1),
                      error));
    TRY(catalog_create_service(name, &service, error));
    imux_status status = prepare(catalog, version, entry, error);
    if (status != IMUX_OK) {
        free(service);
        return status;
    }
    engine_lock(engine);
    catalog_switch(catalog, service, version, entry);
    scheduler_add_service(&engine->core.scheduler, service);
    engine_unlock(engine);
    return IMUX_OK;
}

static imux_status load(struct catalog *catalog, json_t *settings, struct service **service,
                        imux_error *error)
{
    struct entry entry = {.changes = settings};
    struct version *version;
    TRY(catalog_create_version(catalog, NULL, &entry, &version, error));
    imux_status status = add(catalog, version, &entry, error);
    if (status == IMUX_OK)
        *service = version->queue.service;
    else
        catalog_drop_version(catalog, version);
    return status;
}

static imux_status replace(struct catalog *catalog, struct service *service, struct entry *entry,
                           imux_error *error)
{
    struct version *version;
    TRY(catalog_create_version(catalog, service->name, entry, &version, error));
    imux_status status = prepare(catalog, version, entry, error);
    if (status != IMUX_OK) {
        catalog_drop_version(catalog, version);
        return status;
    }
    struct model_queue *old = service->queue;
    engine_lock(catalog->engine);
    catalog_switch(catalog, service, version, entry);
    engine_unlock(catalog->engine);
    retire(catalog, old);
    return IMUX_OK;
}

static imux_status reload(struct catalog *catalog, struct service *service, json_t *settings,
                          imux_error *error)
{
    struct entry entry;
    entry_find(catalog->entries, service->name, &entry);
    if (json_object_update_missing(settings, entry.changes) != 0)
        return error_set(error, IMUX_OUT_OF_MEMORY, "no memory for the model's settings");
    entry.changes = settings;
    imux_status status = replace(catalog, service, &entry, error);
    if (status != IMUX_OK && service->queue)
        error_add_context(error, "version %" PRIu64 " is still served", service->queue->version);
    return status;
}

static imux_status unload(struct catalog *catalog, struct service *service, imux_error *error)
{
    TRY(commit(catalog, service->name, NULL, error));
    engine_lock(catalog->engine);
    scheduler_remove_service(&catalog->engine->core.scheduler, service);
    engine_unlock(catalog->engine);
    if (retire(catalog, service->queue))
        free(service);
    else
        catalog->abandoned = service;
    return IMUX_OK;
}

static imux_status apply(struct catalog *catalog, const struct change *change, const char **name,
                         uint64_t *version, imux_error *error)
{
    struct service *service;
    if (change->kind == CHANGE_LOAD)
        TRY(load(catalog, change->settings, &service, error));
    else
        TRY(find_service(catalog, change->name, &service, error));
    if (change->kind == CHANGE_RELOAD)
        TRY(reload(catalog, service, change->settings, error));
    *name = change->kind == CHANGE_LOAD ? service->name : change->name;
    *version = service->queue ? service->queue->version : 0;
    return change->kind == CHANGE_UNLOAD ? unload(catalog, service, error) : IMUX_OK;
}

imux_status changes_apply(struct catalog *catalog, const struct change *change, json_t **answer,
                          imux_error *error)
{
    const char *name;
    uint64_t version;
    imux_status status = apply(catalog, change, &name, &version, error);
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
