#include "broker/models/room.h"

#include "broker/engine/sweeper.h"
#include "broker/engine/thread_status.h"
#include "broker/models/eviction.h"
#include "broker/resources/heap.h"

/* Idle models make way until this share of the budget is free, so that requests seldom wait for that. */
enum { HEADROOM_SHARE = 8 };

/* Preparing a model holds its parsed file, its weights, and those again as the kernels want them. */
enum { PREPARATION_FACTOR = 3 };

/* How long requests wait for room while the loader is busy with something else. */
#define LONGEST_WAIT (10 * SECOND)

static void sweep_at_once(const struct registry *registry)
{
    sweeper_run(registry->engine, &(struct sweep){.is_urgent = true});
}

static bool has_ample_room(size_t bytes)
{
    return budget_has_room(bytes + budget_limit() / HEADROOM_SHARE);
}

/* Free pages go only if they must, since the next requests would want them again. */
static void make_room(struct registry *registry, size_t bytes)
{
    for (bool has_evicted = true; has_evicted && !has_ample_room(bytes);) {
        if (!budget_has_room(bytes))
            sweep_at_once(registry);
        engine_lock(registry->engine);
        has_evicted = !has_ample_room(bytes) && eviction_unload_one(registry);
        engine_unlock(registry->engine);
    }
}

static bool would_fit(size_t bytes, size_t freed)
{
    return budget_used() + bytes <= budget_limit() + freed;
}

/* With the lock held. */
static bool can_make_room(const struct registry *registry, size_t bytes, bool may_be_busy)
{
    return would_fit(bytes, eviction_freeable_bytes(registry, may_be_busy));
}

/* For loads */

static size_t estimate(const struct model_version *version, const struct model_version *current)
{
    bool was_loaded = current && current->loaded.record &&
                      strcmp(current->copy.identity.text, version->copy.identity.text) == 0;
    return was_loaded ? MAX(current->memory, version->copy.size) : PREPARATION_FACTOR * version->copy.size;
}

/* A model on the GPU keeps its weights there. */
static size_t least_need(const struct registry *registry, const struct model_version *version)
{
    bool may_use_gpu = registry->device->context && version_config(version)->device != DEVICE_CPU;
    return may_use_gpu ? 0 : version->copy.size;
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

imux_status room_make_for_load(struct registry *registry, const struct model_version *version,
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

imux_status room_check_loaded(struct registry *registry, const struct model_version *version,
                              const struct model_version *current, imux_error *error)
{
    if (budget_has_room(0))
        return IMUX_OK;
    sweep_at_once(registry);
    engine_lock(registry->engine);
    size_t replaced = current && current->state != VERSION_UNLOADED ? current->memory : 0;
    bool can_fit = would_fit(0, eviction_freeable_bytes(registry, true) + replaced);
    engine_unlock(registry->engine);
    if (!can_fit)
        return error_set(error, IMUX_OUT_OF_MEMORY,
                         "model '%s': once loaded it takes %zu MiB, which the broker's "
                         "memory budget of %zu MiB has no room for; see --memory-budget",
                         version_config(version)->name, version->memory / MIB, budget_limit() / MIB);
    make_room(registry, 0);
    return IMUX_OK;
}

bool room_drain_for_load(struct registry *registry, const struct model_version *version,
                         const struct model_version *current)
{
    size_t need = estimate(version, current);
    if (is_hopeless(registry, version, true))
        return false;
    make_room(registry, need);
    engine_lock(registry->engine);
    /* A drain holds requests up, so it must close the gap or be the only way to load at all. */
    bool helps = !budget_has_room(need) &&
                 (can_make_room(registry, need, true) || !budget_has_room(least_need(registry, version)));
    bool waits = helps && (eviction_is_draining(registry) || eviction_start_draining(registry));
    engine_unlock(registry->engine);
    return waits;
}

bool room_is_free_for_load(const struct model_version *version, const struct model_version *current)
{
    return has_ample_room(estimate(version, current));
}

/* For allocations */

/* The wait is no fault of the model that the caller is running, and so does not count as a hang. */
static void await_loader(struct registry *registry, size_t bytes)
{
    struct engine *engine = registry->engine;
    struct room_request *request = &registry->room_request;
    uint64_t round = request->rounds;
    int64_t limit = clock_now() + LONGEST_WAIT, elapsed = thread_status_pause();
    request->bytes = MAX(request->bytes, bytes);
    engine->core.effects.models_changed = true;
    while (request->rounds == round && engine_wait(engine, &engine->models_changed, limit))
        ;
    if (request->rounds == round) {
        *request = (struct room_request){.rounds = round + 1, .is_given_up = true};
        engine->core.effects.models_changed = true;
    }
    thread_status_resume(elapsed);
}

void room_make_for_allocation(void *context, size_t bytes)
{
    struct registry *registry = context;
    sweep_at_once(registry);
    engine_lock(registry->engine);
    bool evicts = !budget_has_room(bytes) && can_make_room(registry, bytes, false);
    bool is_loader = pthread_equal(pthread_self(), registry->loader);
    if (evicts && !is_loader && !registry->room_request.is_given_up)
        await_loader(registry, bytes);
    engine_unlock(registry->engine);
    if (evicts && is_loader) {
        /* A load is being measured, and what the victims free is no part of it. */
        size_t held = heap_held_by_thread();
        make_room(registry, bytes);
        heap_set_held_by_thread(held);
    }
}

bool room_step(struct registry *registry)
{
    struct room_request *request = &registry->room_request;
    size_t bytes = request->bytes;
    request->is_given_up = false;
    if (bytes == 0)
        return false;
    engine_unlock(registry->engine);
    make_room(registry, bytes);
    engine_lock(registry->engine);
    if (request->bytes == bytes)
        *request = (struct room_request){.rounds = request->rounds + 1};
    registry->engine->core.effects.models_changed = true;
    return true;
}
