#include "broker/models/on_demand.h"

#include <inttypes.h>
#include <stdio.h>

#include "broker/models/eviction.h"
#include "broker/models/model_log.h"
#include "broker/models/room.h"
#include "broker/models/tasks.h"
#include "broker/models/version.h"
#include "shared/util/error.h"
#include "shared/util/log.h"

/* A client that waits for a description asks again much sooner than this. */
#define WANT_TIME (2 * SECOND)

/* Files that have failed to load will most likely fail again, which is not worth a healthy model. */
#define EVICTION_PAUSE (60 * SECOND)

static bool is_still_wanted(const struct registry *registry, const struct model *model, int64_t now)
{
    return model->deferred_count > 0 || task_queue_has(registry->tasks, model->name) ||
           (registry->engine->core.state <= BROKER_OPERATIONAL && now - model->last_wanted < WANT_TIME);
}

/* A task that is under way may be saving the unloaded version's weights. */
static bool can_load_now(const struct registry *registry, const struct model *model)
{
    return model->current->state == VERSION_UNLOADED &&
           !task_queue_is_stepping(registry->tasks, model->name) &&
           !(model->awaits_drain && eviction_is_draining(registry));
}

static struct model *find_wanted(const struct registry *registry, int64_t now)
{
    const struct model_table *table = &registry->engine->core.models;
    struct model *first = NULL;
    for (size_t i = 0; i < table->count; i++) {
        struct model *model = table->models[i];
        model->is_wanted = model->is_wanted && is_still_wanted(registry, model, now);
        if (model->is_wanted && (!first || model->wanted_turn < first->wanted_turn) &&
            can_load_now(registry, model))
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

/* The model has a name of its own in each request's error, and the request itself is not at fault. */
static void note_failure(struct engine *engine, struct model *model, int64_t stamp, const imux_error *error)
{
    char prefix[IMUX_MAX_NAME + sizeof "model '': "];
    size_t length = (size_t)snprintf(prefix, sizeof prefix, "model '%s': ", model->name);
    const char *reason = error->message + (strncmp(error->message, prefix, length) == 0 ? length : 0);
    bool lacks_memory = error->status == IMUX_OUT_OF_MEMORY;
    log_line("cannot load a model: %s", error->message);
    engine_lock(engine);
    error_write(&model->load_error, lacks_memory ? error->status : IMUX_EXECUTION_FAILED,
                "it cannot be loaded: %s", reason);
    model->failed_stamp = stamp;
    model->evicts_again_at = lacks_memory ? 0 : clock_now() + EVICTION_PAUSE;
    engine_unlock(engine);
}

enum outcome { LOADED, AWAITS_DRAIN, FAILED };

static enum outcome attempt(struct registry *registry, struct model *model, struct model_version *version,
                            struct journal_entry *entry)
{
    imux_error error;
    int64_t stamp = entry->stamp;
    if (version_take_files(version, entry))
        journal_entry_renew(entry);
    if (model->load_error.status != IMUX_OK && entry->stamp == model->failed_stamp &&
        clock_now() < model->evicts_again_at && !room_is_free_for_load(version, model->current))
        return FAILED;
    if (room_drain_for_load(registry, version, model->current))
        return AWAITS_DRAIN;
    if (load_version(registry, model->name, version, entry, entry->stamp != stamp, &error) == IMUX_OK)
        return LOADED;
    note_failure(registry->engine, model, entry->stamp, &error);
    return FAILED;
}

static enum outcome load(struct registry *registry, struct model *model)
{
    struct journal_entry entry;
    struct model_version *version;
    imux_error error;
    journal_entry_find(registry->entries, model->name, &entry);
    if (registry_create_version(registry, model->name, &entry, &version, &error) != IMUX_OK) {
        note_failure(registry->engine, model, 0, &error);
        return FAILED;
    }
    enum outcome outcome = attempt(registry, model, version, &entry);
    if (outcome == LOADED)
        replace(registry, model, version, &entry);
    else
        registry_drop_version(registry, version);
    return outcome;
}

bool on_demand_step(struct registry *registry, int64_t now)
{
    struct engine *engine = registry->engine;
    struct model *model = engine->core.state > BROKER_DRAINING ? NULL : find_wanted(registry, now);
    if (!model)
        return false;
    registry->tasks->loading = model->name;
    engine_unlock(engine);
    enum outcome outcome = load(registry, model);
    engine_lock(engine);
    model->awaits_drain = outcome == AWAITS_DRAIN;
    if (outcome == FAILED) {
        model->load_failed_at = clock_now();
        model->is_wanted = false;
        core_fail_deferred(&engine->core, model, &model->load_error);
    }
    registry->tasks->loading = NULL;
    engine->core.effects.models_changed = true;
    engine_check_latch(engine);
    return true;
}
