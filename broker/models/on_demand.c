#include "broker/models/on_demand.h"

#include <inttypes.h>
#include <stdio.h>

#include "broker/models/eviction.h"
#include "broker/models/model_log.h"
#include "broker/models/tasks.h"
#include "broker/models/version.h"
#include "shared/util/error.h"
#include "shared/util/log.h"

/* A task that is under way may be saving the unloaded version's weights. */
static struct model *find_wanted(const struct registry *registry)
{
    const struct model_table *table = &registry->engine->core.models;
    struct model *first = NULL;
    for (size_t i = 0; i < table->count; i++) {
        struct model *model = table->models[i];
        if (model->is_wanted && (!first || model->wanted_turn < first->wanted_turn) &&
            !task_queue_is_stepping(registry->tasks, model->name))
            first = model;
    }
    return first;
}

static void replace(struct registry *registry, struct model *model, struct model_version *version,
                    const struct journal_entry *entry)
{
    struct model_version *unloaded = model->current;
    if ((uint64_t)entry->version != unloaded->number)
        log_line("model '%s' is now at version %" PRId64
                 ", since its files have changed and no copy of them was left",
                 model->name, (int64_t)entry->version);
    if (unloaded->loaded.record)
        log_line("loaded model '%s' again", model->name);
    else
        model_log_version(version);
    registry_switch(registry, model, version, entry);
    engine_lock(registry->engine);
    model->loads++;
    core_forget_version(&registry->engine->core, unloaded);
    engine_unlock(registry->engine);
    registry_drop_version(registry, unloaded);
}

/* Files that do not load are not journalled, so that the next attempt reads them again. */
static imux_status load_version(struct registry *registry, const char *name, struct model_version *version,
                                const struct journal_entry *entry, bool has_new_files, imux_error *error)
{
    TRY(registry_start_workers(registry, 1, error));
    TRY(registry_load_version(registry, version, ACTIVITY_LOADING_ON_DEMAND, error));
    return has_new_files ? registry_commit(registry, name, entry, error) : IMUX_OK;
}

/* It also succeeds if the model has to wait for another to drain. */
static imux_status load(struct registry *registry, struct model *model, imux_error *error)
{
    struct journal_entry entry;
    struct model_version *version;
    journal_entry_find(registry->entries, model->name, &entry);
    int64_t stamp = entry.stamp;
    TRY(registry_create_version(registry, model->name, &entry, &version, error));
    if (version_take_files(version, &entry))
        journal_entry_renew(&entry);
    bool must_wait = eviction_drain_to_load(registry, version, model->current);
    imux_status status =
        must_wait ? IMUX_OK
                  : load_version(registry, model->name, version, &entry, entry.stamp != stamp, error);
    if (status == IMUX_OK && !must_wait)
        replace(registry, model, version, &entry);
    else
        registry_drop_version(registry, version);
    return status;
}

/* The model has a name of its own in each request's error, and the request itself is not at fault. */
static void note_failure(struct core *core, struct model *model, const imux_error *error)
{
    char prefix[IMUX_MAX_NAME + sizeof "model '': "];
    size_t length = (size_t)snprintf(prefix, sizeof prefix, "model '%s': ", model->name);
    const char *reason = error->message + (strncmp(error->message, prefix, length) == 0 ? length : 0);
    error_write(&model->load_error,
                error->status == IMUX_OUT_OF_MEMORY ? error->status : IMUX_EXECUTION_FAILED,
                "it cannot be loaded: %s", reason);
    model->load_failed_at = clock_now();
    model->is_wanted = false;
    core_fail_deferred(core, model, &model->load_error);
}

bool on_demand_step(struct registry *registry)
{
    struct engine *engine = registry->engine;
    imux_error error;
    struct model *model = engine->core.state > BROKER_DRAINING ? NULL : find_wanted(registry);
    if (!model || eviction_is_draining(registry))
        return false;
    registry->tasks->loading = model->name;
    engine_unlock(engine);
    imux_status status = load(registry, model, &error);
    if (status != IMUX_OK)
        log_line("cannot load a model: %s", error.message);
    engine_lock(engine);
    if (status != IMUX_OK)
        note_failure(&engine->core, model, &error);
    registry->tasks->loading = NULL;
    engine->core.effects.wakes_loader = true;
    engine_check_latch(engine);
    return true;
}
