#include "broker/models/startup.h"

#include <stdlib.h>
#include <unistd.h>

#include "broker/models/version.h"
#include "shared/util/error.h"
#include "shared/util/log.h"

enum { LOAD_RETRIES = 2, RETRY_PAUSE_US = 250000 };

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

static imux_status check_crash_history(const struct registry *registry, const char *name,
                                       const struct journal_entry *entry, imux_error *error)
{
    struct quarantine quarantine;
    quarantine_init(&quarantine, registry->crash_history, name, entry->since, clock_now());
    if (quarantine.crashes_loading)
        return error_set(error, IMUX_QUARANTINED, "loading it crashes the broker");
    return IMUX_OK;
}

/* The journal comes first, so that a crash while loading is held against these files. */
static imux_status note_entry(struct registry *registry, const char *name, struct journal_entry *entry,
                              struct model_version *version, imux_error *error)
{
    const struct model_config *config = version_config(version);
    bool is_replaced = false;
    if (!config->is_on_demand || entry->stamp)
        is_replaced = version_take_files(version, entry);
    else
        TRY(error_within(loaded_model_check_file(config, &(struct stat){0}, error), error, "model '%s'",
                         name));
    if (is_replaced || entry->version == 0)
        journal_entry_renew(entry);
    TRY(journal_entry_store(registry->entries, name, entry, error));
    return is_replaced ? journal_write(registry->journal, registry->entries, error) : IMUX_OK;
}

static imux_status open_version(struct registry *registry, struct model *model, imux_error *error)
{
    struct journal_entry entry;
    struct model_version *version;
    journal_entry_find(registry->entries, model->name, &entry);
    TRY(registry_create_version(registry, model->name, &entry, &version, error));
    imux_status status = note_entry(registry, model->name, &entry, version, error);
    if (status == IMUX_OK)
        status = check_crash_history(registry, model->name, &entry, error);
    if (status == IMUX_OK && !version_config(version)->is_on_demand)
        status = registry_load_version(registry, version, ACTIVITY_LOADING, error);
    if (status != IMUX_OK) {
        registry_drop_version(registry, version);
        return status;
    }
    registry_switch(registry, model, version, &entry);
    return IMUX_OK;
}

/* The last broker's memory, above all on the GPU, may not be free yet. */
static imux_status open_version_with_retries(struct registry *registry, struct model *model,
                                             imux_error *error)
{
    imux_status status = open_version(registry, model, error);
    for (int retries = registry->engine->core.page->has_served ? LOAD_RETRIES : 0;
         status == IMUX_OUT_OF_MEMORY && retries > 0; retries--) {
        usleep(RETRY_PAUSE_US);
        status = open_version(registry, model, error);
    }
    return status;
}

/* After a restart, a model that no longer loads must not keep the others from being served. */
static imux_status open_model(struct registry *registry, const char *name, imux_error *error)
{
    struct engine *engine = registry->engine;
    struct model *model;
    TRY(registry_create_model(name, &model, error));
    imux_status status = open_version_with_retries(registry, model, error);
    if (status != IMUX_OK && (error->fatal || !engine->core.page->has_served)) {
        free(model);
        return status;
    }
    if (status != IMUX_OK) {
        error_write(
            &model->load_error, IMUX_QUARANTINED,
            "model '%s' could not be loaded after a restart, and is disabled until it is reloaded: %s", name,
            error->message);
        log_line("%s", model->load_error.message);
    }
    engine_lock(engine);
    model_table_add(&engine->core.models, model);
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

imux_status startup_load_models(struct registry *registry, imux_error *error)
{
    TRY(journal_read(registry->journal, &registry->entries, error));
    if (!registry->entries)
        TRY(list_configured(registry, error));
    const char *name;
    json_t *stored;
    json_object_foreach(registry->entries, name, stored)
        if (is_still_starting(registry->engine))
            TRY(open_model(registry, name, error));

    return journal_write(registry->journal, registry->entries, error);
}

void startup_begin_isolation(struct registry *registry)
{
    list_for_each(struct model_version, version, &registry->versions, link)
        version->quarantine.isolated_until = clock_now() + version->quarantine.isolation;
}
