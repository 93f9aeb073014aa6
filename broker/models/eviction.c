#include "broker/models/eviction.h"

#include "broker/models/tasks.h"
#include "broker/models/version.h"
#include "shared/util/log.h"

/* Goes through the current versions that are loaded. `*index` starts at 0. */
static struct model_version *next_loaded(const struct registry *registry, size_t *index)
{
    const struct model_table *table = &registry->engine->core.models;
    while (*index < table->count) {
        struct model_version *version = table->models[(*index)++]->current;
        if (version && version->state != VERSION_UNLOADED)
            return version;
    }
    return NULL;
}

/* A task may be using the version without the lock. */
static bool may_evict(const struct registry *registry, const struct model_version *version, bool may_be_busy)
{
    return version->state == VERSION_LOADED && config_is_evictable(version_config(version)) &&
           (may_be_busy || !version_is_busy(version)) &&
           !task_queue_has(registry->tasks, version->model->name);
}

static struct model_version *least_recently_used(const struct registry *registry, bool may_be_busy)
{
    struct model_version *oldest = NULL, *version;
    for (size_t i = 0; (version = next_loaded(registry, &i));)
        if (may_evict(registry, version, may_be_busy) &&
            (!oldest || (version->last_used ?: NEVER) < (oldest->last_used ?: NEVER)))
            oldest = version;
    return oldest;
}

static void unload(struct registry *registry, struct model_version *version, const char *reason)
{
    version->state = VERSION_UNLOADED;
    list_init(&version->queue.idle_instances);
    engine_unlock(registry->engine);
    version_unload(version, registry->engine);
    log_line("unloaded model '%s', %s", version->model->name, reason);
    engine_lock(registry->engine);
    registry->engine->core.effects.has_used_memory = true;
}

static int64_t due_time(const struct registry *registry, const struct model_version *version, int64_t now)
{
    int64_t limit = version->state == VERSION_LOADED ? config_idle_time(version_config(version)) : 0;
    if (limit == 0)
        return NEVER;
    bool is_in_use = version->references > 0 || !may_evict(registry, version, true);
    return (is_in_use ? now : version->last_used ?: now) + limit;
}

bool eviction_step(struct registry *registry, int64_t now)
{
    struct model_version *version;
    for (size_t i = 0; (version = next_loaded(registry, &i));) {
        version->last_used = version->last_used ?: now;
        bool is_drained = version->state == VERSION_DRAINING && !version_is_busy(version);
        if (is_drained || due_time(registry, version, now) <= now) {
            unload(registry, version, is_drained ? "to make room" : "which is idle");
            return true;
        }
    }
    return false;
}

int64_t eviction_next_due(const struct registry *registry, int64_t now)
{
    int64_t soonest = NEVER;
    const struct model_version *version;
    for (size_t i = 0; (version = next_loaded(registry, &i));) {
        int64_t due = due_time(registry, version, now);
        soonest = MIN(soonest, due);
    }
    return soonest;
}

bool eviction_unload_one(struct registry *registry)
{
    struct model_version *victim = least_recently_used(registry, false);
    if (victim)
        unload(registry, victim, "to make room");
    return victim;
}

struct model_version *eviction_start_draining(const struct registry *registry)
{
    struct model_version *victim = least_recently_used(registry, true);
    if (victim)
        victim->state = VERSION_DRAINING;
    return victim;
}

bool eviction_is_draining(const struct registry *registry)
{
    const struct model_version *version;
    for (size_t i = 0; (version = next_loaded(registry, &i));)
        if (version->state == VERSION_DRAINING)
            return true;
    return false;
}

size_t eviction_freeable_bytes(const struct registry *registry, bool may_be_busy)
{
    size_t bytes = 0;
    const struct model_version *version;
    for (size_t i = 0; (version = next_loaded(registry, &i));)
        if (may_evict(registry, version, may_be_busy) || (may_be_busy && version->state == VERSION_DRAINING))
            bytes += version->memory;
    return bytes;
}
