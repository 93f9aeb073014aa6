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

imux_status registry_create_version(const struct registry *registry, const char *name,
                                    const struct journal_entry *entry, struct model_version **version,
                                    imux_error *error)
{
    const struct model_config *base = entry->is_configured ? find_configured(registry->config, name) : NULL;
    return version_create(registry->config, base, entry->changes, version, error);
}

imux_status registry_load_version(struct registry *registry, struct model_version *version, imux_error *error)
{
    list_append(&registry->versions, &version->link);
    return version_load(version, registry->engine, registry->device,
                        registry->restart_state->endpoint.paths.control.sun_path, error);
}

void registry_drop_version(struct registry *registry, struct model_version *version)
{
    if (list_is_linked(&version->link))
        list_remove(&version->link);
    version_destroy(version, registry->engine);
}

imux_status registry_create_service(const char *name, struct service **service, imux_error *error)
{
    if (!(*service = calloc(1, sizeof **service)))
        return error_from_errno(error, "cannot allocate model '%s'", name);
    text_append((*service)->name, sizeof(*service)->name, "%s", name);
    return IMUX_OK;
}

void registry_switch(const struct registry *registry, struct service *service, struct model_version *version,
                     const struct journal_entry *entry)
{
    version_queue_init(&version->queue, &version->model, service, (uint64_t)entry->version);
    quarantine_init(&version->queue.quarantine, &registry->restart_state->crash_history, service->name,
                    entry->since, clock_now());
    service->queue = &version->queue;
}

/* Start-up */

static imux_status list_configured(struct registry *registry, imux_error *error)
{
    struct journal_entry entry = {.is_configured = true, .changes = json_object()};
    registry->entries = json_object();
    imux_status status = registry->entries ? IMUX_OK : error_from_errno(error, "cannot list the models");
    for (size_t i = 0; status == IMUX_OK && i < registry->config->model_count; i++)
        status = journal_entry_store(registry->entries, registry->config->models[i].name, &entry, error);
    json_decref(entry.changes);
    return status;
}

/* Files that were replaced without a reload make a new version now, which no earlier crash counts against. */
static void note_files(struct journal_entry *entry, const struct model_version *version)
{
    int64_t stamp = version_stamp(version);
    if (entry->version > 0 && stamp == entry->stamp)
        return;
    entry->version++;
    entry->stamp = stamp;
    entry->since = clock_now();
}

static imux_status check_record(const struct registry *registry, const char *name,
                                const struct journal_entry *entry, imux_error *error)
{
    struct quarantine quarantine;
    quarantine_init(&quarantine, &registry->restart_state->crash_history, name, entry->since, clock_now());
    if (quarantine.crashes_loading)
        return error_set(error, IMUX_QUARANTINED, "loading it crashes the broker");
    return IMUX_OK;
}

/* The journal comes first, so that a crash while loading is held against these files. */
static imux_status note_entry(struct registry *registry, const char *name, struct journal_entry *entry,
                              const struct model_version *version, imux_error *error)
{
    json_int_t before = entry->version;
    note_files(entry, version);
    TRY(journal_entry_store(registry->entries, name, entry, error));
    bool is_replaced = before > 0 && entry->version != before;
    return is_replaced ? journal_write(registry->restart_state->journal, registry->entries, error) : IMUX_OK;
}

static imux_status open_version(struct registry *registry, struct service *service, imux_error *error)
{
    struct journal_entry entry;
    struct model_version *version;
    journal_entry_find(registry->entries, service->name, &entry);
    TRY(registry_create_version(registry, service->name, &entry, &version, error));
    imux_status status = note_entry(registry, service->name, &entry, version, error);
    if (status == IMUX_OK)
        status = check_record(registry, service->name, &entry, error);
    if (status == IMUX_OK)
        status = registry_load_version(registry, version, error);
    if (status != IMUX_OK) {
        registry_drop_version(registry, version);
        return status;
    }
    engine_lock(registry->engine);
    registry_switch(registry, service, version, &entry);
    engine_unlock(registry->engine);
    return IMUX_OK;
}

/* The last broker's memory, above all on the GPU, may not be free yet. */
static imux_status open_version_with_retries(struct registry *registry, struct service *service,
                                             imux_error *error)
{
    imux_status status = open_version(registry, service, error);
    for (int retries = registry->engine->core.page->has_served ? LOAD_RETRIES : 0;
         status == IMUX_OUT_OF_MEMORY && retries > 0; retries--) {
        usleep(RETRY_PAUSE_US);
        status = open_version(registry, service, error);
    }
    return status;
}

/* After a restart, a model that no longer loads must not keep the others from being served. */
static imux_status open_service(struct registry *registry, const char *name, imux_error *error)
{
    struct engine *engine = registry->engine;
    struct service *service;
    TRY(registry_create_service(name, &service, error));
    imux_status status = open_version_with_retries(registry, service, error);
    if (status != IMUX_OK && (error->fatal || !engine->core.page->has_served)) {
        free(service);
        return status;
    }
    if (status != IMUX_OK) {
        error_write(
            &service->load_error, IMUX_QUARANTINED,
            "model '%s' could not be loaded after a restart, and is disabled until it is reloaded: %s", name,
            error->message);
        log_line("%s", service->load_error.message);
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

imux_status registry_open(struct registry *registry, imux_error *error)
{
    TRY(journal_read(registry->restart_state->journal, &registry->entries, error));
    if (!registry->entries)
        TRY(list_configured(registry, error));
    const char *name;
    json_t *stored;
    json_object_foreach(registry->entries, name, stored)
        if (is_still_starting(registry->engine))
            TRY(open_service(registry, name, error));
    /* Parsing a model leaves freed memory of about its size on the heap. */
    malloc_trim(0);
    return journal_write(registry->restart_state->journal, registry->entries, error);
}

void registry_begin_isolation(struct registry *registry)
{
    list_for_each(struct model_version, version, &registry->versions, link)
        version->queue.quarantine.isolated_until = clock_now() + version->queue.quarantine.isolation;
}

void registry_close(struct registry *registry)
{
    struct scheduler *scheduler = &registry->engine->core.scheduler;
    list_for_each_reversed(struct model_version, version, &registry->versions, link)
        registry_drop_version(registry, version);
    while (scheduler->service_count > 0)
        free(scheduler->services[--scheduler->service_count]);
    free(registry->abandoned);
    json_decref(registry->entries);
}
