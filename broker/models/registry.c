#include "broker/models/registry.h"

#include <malloc.h>
#include <stdlib.h>
#include <unistd.h>

#include "shared/util/error.h"
#include "shared/util/text.h"

enum { LOAD_RETRIES = 2, RETRY_PAUSE_US = 250000 };

static const struct model_config *find_configured(const struct config *config, const char *name)
{
    for (size_t i = 0; i < config->model_count; i++)
        if (strcmp(config->models[i].name, name) == 0)
            return &config->models[i];
    return NULL;
}

imux_status catalog_create_version(const struct catalog *catalog, const char *name, const struct entry *entry,
                                   struct version **version, imux_error *error)
{
    const struct model_config *base = entry->is_configured ? find_configured(catalog->config, name) : NULL;
    return version_create(catalog->config, base, entry->changes, version, error);
}

imux_status catalog_load_version(struct catalog *catalog, struct version *version, imux_error *error)
{
    list_append(&catalog->versions, &version->link);
    return version_load(version, catalog->engine, catalog->device,
                        catalog->estate->endpoint.paths.control.sun_path, error);
}

void catalog_drop_version(struct catalog *catalog, struct version *version)
{
    if (list_is_linked(&version->link))
        list_remove(&version->link);
    version_destroy(version, catalog->engine);
}

imux_status catalog_create_service(const char *name, struct service **service, imux_error *error)
{
    if (!(*service = calloc(1, sizeof **service)))
        return error_from_errno(error, "cannot allocate model '%s'", name);
    text_append((*service)->name, sizeof(*service)->name, "%s", name);
    return IMUX_OK;
}

void catalog_switch(const struct catalog *catalog, struct service *service, struct version *version,
                    const struct entry *entry)
{
    model_queue_init(&version->queue, &version->model, service, (uint64_t)entry->version);
    probation_init(&version->queue.probation, &catalog->estate->ledger, service->name, entry->since,
                   clock_now());
    service->queue = &version->queue;
}

/* Start-up */

static imux_status list_configured(struct catalog *catalog, imux_error *error)
{
    struct entry entry = {.is_configured = true, .changes = json_object()};
    catalog->entries = json_object();
    imux_status status = catalog->entries ? IMUX_OK : error_from_errno(error, "cannot list the models");
    for (size_t i = 0; status == IMUX_OK && i < catalog->config->model_count; i++)
        status = entry_store(catalog->entries, catalog->config->models[i].name, &entry, error);
    json_decref(entry.changes);
    return status;
}

/* Files that were replaced without a reload make a new version now, which no earlier crash counts against. */
static void note_files(struct entry *entry, const struct version *version)
{
    int64_t stamp = version_stamp(version);
    if (entry->version > 0 && stamp == entry->stamp)
        return;
    entry->version++;
    entry->stamp = stamp;
    entry->since = clock_now();
}

static imux_status check_record(const struct catalog *catalog, const char *name, const struct entry *entry,
                                imux_error *error)
{
    struct probation probation;
    probation_init(&probation, &catalog->estate->ledger, name, entry->since, clock_now());
    if (probation.crashes_loading)
        return error_set(error, IMUX_QUARANTINED, "loading it crashes the broker");
    return IMUX_OK;
}

/* The journal comes first, so that a crash while loading is held against these files. */
static imux_status note_entry(struct catalog *catalog, const char *name, struct entry *entry,
                              const struct version *version, imux_error *error)
{
    json_int_t before = entry->version;
    note_files(entry, version);
    TRY(entry_store(catalog->entries, name, entry, error));
    bool is_replaced = before > 0 && entry->version != before;
    return is_replaced ? journal_write(catalog->estate->journal, catalog->entries, error) : IMUX_OK;
}

static imux_status revive(struct catalog *catalog, struct service *service, imux_error *error)
{
    struct entry entry;
    struct version *version;
    entry_find(catalog->entries, service->name, &entry);
    TRY(catalog_create_version(catalog, service->name, &entry, &version, error));
    imux_status status = note_entry(catalog, service->name, &entry, version, error);
    if (status == IMUX_OK)
        status = check_record(catalog, service->name, &entry, error);
    if (status == IMUX_OK)
        status = catalog_load_version(catalog, version, error);
    if (status != IMUX_OK) {
        catalog_drop_version(catalog, version);
        return status;
    }
    engine_lock(catalog->engine);
    catalog_switch(catalog, service, version, &entry);
    engine_unlock(catalog->engine);
    return IMUX_OK;
}

/* The last broker's memory, above all on the GPU, may not be free yet. */
static imux_status revive_with_patience(struct catalog *catalog, struct service *service, imux_error *error)
{
    imux_status status = revive(catalog, service, error);
    for (int retries = catalog->engine->core.page->has_served ? LOAD_RETRIES : 0;
         status == IMUX_OUT_OF_MEMORY && retries > 0; retries--) {
        usleep(RETRY_PAUSE_US);
        status = revive(catalog, service, error);
    }
    return status;
}

/* After a restart, a model that no longer loads must not keep the others from being served. */
static imux_status open_service(struct catalog *catalog, const char *name, imux_error *error)
{
    struct engine *engine = catalog->engine;
    struct service *service;
    TRY(catalog_create_service(name, &service, error));
    imux_status status = revive_with_patience(catalog, service, error);
    if (status != IMUX_OK && (error->fatal || !engine->core.page->has_served)) {
        free(service);
        return status;
    }
    if (status != IMUX_OK) {
        error_write(
            &service->outage, IMUX_QUARANTINED,
            "model '%s' could not be loaded after a restart, and is disabled until it is reloaded: %s", name,
            error->message);
        log_line("%s", service->outage.message);
    }
    engine_lock(engine);
    scheduler_add_service(&engine->core.scheduler, service);
    engine_unlock(engine);
    return IMUX_OK;
}

static bool is_still_starting(struct engine *engine)
{
    engine_lock(engine);
    bool starting = engine->core.state == BROKER_INITIALIZATION;
    engine_unlock(engine);
    return starting;
}

imux_status catalog_open(struct catalog *catalog, imux_error *error)
{
    TRY(journal_read(catalog->estate->journal, &catalog->entries, error));
    if (!catalog->entries)
        TRY(list_configured(catalog, error));
    const char *name;
    json_t *stored;
    json_object_foreach(catalog->entries, name, stored)
        if (is_still_starting(catalog->engine))
            TRY(open_service(catalog, name, error));
    /* Parsing a model leaves freed memory of about its size on the heap. */
    malloc_trim(0);
    return journal_write(catalog->estate->journal, catalog->entries, error);
}

void catalog_begin_isolation(struct catalog *catalog)
{
    list_for_each(struct version, version, &catalog->versions, link)
        version->queue.probation.isolated_until = clock_now() + version->queue.probation.isolation;
}

void catalog_close(struct catalog *catalog)
{
    struct scheduler *scheduler = &catalog->engine->core.scheduler;
    list_for_each_reversed(struct version, version, &catalog->versions, link)
        catalog_drop_version(catalog, version);
    while (scheduler->service_count > 0)
        free(scheduler->services[--scheduler->service_count]);
    free(catalog->abandoned);
    json_decref(catalog->entries);
}
