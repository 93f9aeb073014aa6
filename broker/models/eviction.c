#include "broker/models/eviction.h"

#include "broker/engine/sweeper.h"
#include "broker/models/tasks.h"
#include "broker/models/version.h"
#include "broker/resources/budget.h"
#include "shared/util/log.h"

/* Idle models make way until this share of the budget is free, so that requests seldom have to wait for that.
 */
enum { HEADROOM_SHARE = 8 };

/* Preparing a model holds its parsed file, its weights, and those again as the kernels want them. */
enum { PREPARATION_FACTOR = 3 };

/* How long a request waits for room while the loader is busy with something else. */
#define LONGEST_WAIT (10 * SECOND)

/* A task may be using the version without the lock. */
static bool may_evict(const struct registry *registry, const struct model_version *version)
{
    return version->state == VERSION_LOADED && config_is_evictable(version_config(version)) &&
           !task_queue_has(registry->tasks, version->model->name);
}

/* Declares `version`, for each model's current one. */
#define for_each_current(version, registry)                                                                  \
    for (struct model *const *                                                                               \
             version##_model = (registry)->engine->core.models.models,                                       \
            *const *version##_end = version##_model + (registry)->engine->core.models.count;                 \
         version##_model < version##_end; version##_model++)                                                 \
        for (struct model_version *version = (*version##_model)->current; version; version = NULL)

static struct model_version *least_recently_used(const struct registry *registry, bool may_be_busy)
{
    struct model_version *oldest = NULL;
    for_each_current(
        version, registry) if (may_evict(registry, version) && (may_be_busy || !version_is_busy(version)) &&
                               (!oldest || (version->last_used ?: NEVER) < (oldest->last_used ?: NEVER)))
        oldest = version;
    return oldest;
}

/* With the lock held, which it releases meanwhile. */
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

static void sweep_at_once(const struct registry *registry)
{
    sweeper_run(registry->engine, &(struct sweep){.is_urgent = true});
}

/* Free pages go only if they must, since the next requests would want them again. */
static void make_room(struct registry *registry, size_t bytes)
{
    struct engine *engine = registry->engine;
    while (!budget_has_room(bytes + budget_limit() / HEADROOM_SHARE)) {
        if (!budget_has_room(bytes))
            sweep_at_once(registry);
        engine_lock(engine);
        struct model_version *victim = least_recently_used(registry, false);
        bool evicts = victim && !budget_has_room(bytes + budget_limit() / HEADROOM_SHARE);
        if (evicts)
            unload(registry, victim, "to make room");
        engine_unlock(engine);
        if (!evicts)
            return;
    }
}

static int64_t due_time(const struct registry *registry, const struct model_version *version, int64_t now)
{
    int64_t limit = version->state == VERSION_LOADED ? config_idle_time(version_config(version)) : 0;
    if (limit == 0)
        return NEVER;
    return (version->references > 0 || !may_evict(registry, version) ? now : version->last_used ?: now) + limit;
}

bool eviction_step(struct registry *registry, int64_t now)
{
    for_each_current(version, registry)
    {
        version->last_used = version->last_used ?: now;
        bool is_drained = version->state == VERSION_DRAINING && !version_is_busy(version);
        if (is_drained || due_time(registry, version, now) <= now) {
            unload(registry, version, is_drained ? "to make room" : "which is idle");
            return true;
        }
    }
    size_t wanted = registry->room_wanted;
    if (wanted == 0)
        return false;
    engine_unlock(registry->engine);
    make_room(registry, wanted);
    engine_lock(registry->engine);
    if (registry->room_wanted == wanted) {
        registry->room_wanted = 0;
        registry->room_rounds++;
    }
    registry->engine->core.effects.wakes_loader = true;
    return true;
}

int64_t eviction_next_due(const struct registry *registry, int64_t now)
{
    int64_t soonest = NEVER;
    for_each_current(version, registry)
    {
        int64_t due = due_time(registry, version, now);
        soonest = MIN(soonest, due);
    }
    return soonest;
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
    for_each_current(version, registry) if (version->state == VERSION_DRAINING) return true;
    return false;
}

/* With the lock held. Whether evicting every model that may be evicted would make room. */
static bool can_make_room(const struct registry *registry, size_t bytes, bool may_be_busy)
{
    size_t evictable = 0;
    for_each_current(version,
                     registry) if (may_evict(registry, version) && (may_be_busy || !version_is_busy(version)))
        evictable += version->memory;
    return budget_has_room(bytes - MIN(bytes, evictable));
}

static size_t estimate(const struct model_version *version, const struct model_version *current)
{
    bool was_loaded = current && current->loaded.record &&
                      strcmp(current->copy.identity.text, version->copy.identity.text) == 0;
    return was_loaded ? MAX(current->memory, version->copy.size) : PREPARATION_FACTOR * version->copy.size;
}

/* A model on the GPU keeps its weights there. */
static size_t least_need(const struct registry *registry, const struct model_version *version)
{
    return registry->device->context && version_config(version)->device != DEVICE_CPU ? 0
                                                                                      : version->copy.size;
}

/* A model that can never fit evicts nothing. */
static bool is_hopeless(const struct registry *registry, const struct model_version *version,
                        bool may_be_busy)
{
    if (budget_has_room(least_need(registry, version)))
        return false;
    sweep_at_once(registry);
    engine_lock(registry->engine);
    bool can_fit = can_make_room(registry, least_need(registry, version), may_be_busy);
    engine_unlock(registry->engine);
    return !can_fit;
}

imux_status eviction_make_room_to_load(struct registry *registry, const struct model_version *version,
                                       const struct model_version *current, imux_error *error)
{
    size_t least = least_need(registry, version);
    if (!is_hopeless(registry, version, false))
        make_room(registry, estimate(version, current));
    if (least == 0 || budget_has_room(least))
        return IMUX_OK;
    return error_within(budget_refuse("loading it", least, error), error, "model '%s'",
                        version_config(version)->name);
}

bool eviction_drain_to_load(struct registry *registry, const struct model_version *version,
                            const struct model_version *current)
{
    if (is_hopeless(registry, version, true))
        return false;
    make_room(registry, estimate(version, current));
    engine_lock(registry->engine);
    bool drains = !budget_has_room(estimate(version, current)) && eviction_start_draining(registry);
    engine_unlock(registry->engine);
    return drains;
}

void eviction_find_room(void *context, size_t bytes)
{
    struct registry *registry = context;
    struct engine *engine = registry->engine;
    sweep_at_once(registry);
    engine_lock(engine);
    bool evicts = !budget_has_room(bytes) && can_make_room(registry, bytes, false);
    bool is_loader = pthread_equal(pthread_self(), registry->loader);
    if (evicts && !is_loader) {
        uint64_t round = registry->room_rounds;
        registry->room_wanted = MAX(registry->room_wanted, bytes);
        engine->core.effects.wakes_loader = true;
        for (int64_t limit = clock_now() + LONGEST_WAIT;
             registry->room_rounds == round && engine_wait(engine, &engine->models_changed, limit);)
            ;
    }
    engine_unlock(engine);
    if (evicts && is_loader)
        make_room(registry, bytes);
}
