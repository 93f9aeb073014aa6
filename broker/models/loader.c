#include "broker/models/loader.h"

#include <stdlib.h>

#include "broker/engine/control_request.h"
#include "broker/engine/workers.h"
#include "broker/models/changes.h"
#include "shared/util/error.h"

void loader_init(struct loader *loader, const struct config *config, struct restart_state *restart_state,
                 struct engine *engine)
{
    *loader = (struct loader){.config = config, .engine = engine};
    loader->registry = (struct registry){config, restart_state, engine, .device = &loader->device};
    list_init(&loader->registry.versions);
}

static imux_status open_classes(struct loader *loader, imux_error *error)
{
    const struct config *config = loader->config;
    size_t arena_size;
    TRY(class_default_arena_size(config, &loader->device, &arena_size, error));
    loader->classes = calloc(config->class_count, sizeof *loader->classes);
    if (!loader->classes)
        return error_from_errno(error, "cannot allocate %zu classes", config->class_count);
    while (loader->class_count < config->class_count) {
        size_t i = loader->class_count++;
        TRY(class_open(&loader->classes[i], &config->classes[i], &loader->device, arena_size,
                       &loader->engine->latch, error));
    }
    return IMUX_OK;
}

imux_status loader_load(struct loader *loader, imux_error *error)
{
    struct engine *engine = loader->engine;
    const struct config *config = loader->config;
    TRY(device_open(&loader->device, config, error));
    TRY(registry_open(&loader->registry, error));
    TRY(open_classes(loader, error));
    TRY(workers_start(engine, config_workers_for(config, engine->core.scheduler.service_count), error));
    TRY(reclaimer_start(&loader->reclaimer, engine, &loader->device, config->pinned_bytes, error));
    engine_lock(engine);
    registry_begin_isolation(&loader->registry);
    engine->core.classes = loader->classes;
    engine->core.class_count = loader->class_count;
    engine_advance(engine, BROKER_OPERATIONAL);
    engine_unlock(engine);
    return IMUX_OK;
}

/* Like errands_run_next. */
static bool make_next_change(struct loader *loader)
{
    struct engine *engine = loader->engine;
    struct change *change = list_first(&engine->changes, struct change, link);
    if (!change)
        return false;
    imux_error error;
    json_t *answer = NULL;
    list_remove(&change->link);
    imux_status status = core_require_operational(&engine->core, &error);
    engine_unlock(engine);
    if (status == IMUX_OK)
        changes_apply(&loader->registry, change, &answer, &error);
    change_finish(change, answer, &error);
    engine_lock(engine);
    return true;
}

/* One of each, so that neither can starve the other. False if there was nothing to do. */
static bool take_turn(struct loader *loader)
{
    bool has_updated = errands_run_next(loader->engine, &loader->engine->updates);
    return make_next_change(loader) || has_updated;
}

bool loader_serve(struct loader *loader, bool (*is_done)(const struct core *core), int64_t deadline)
{
    struct engine *engine = loader->engine;
    struct timespec until = clock_timespec(deadline);
    engine_lock(engine);
    for (;;) {
        engine_heed_latch(engine);
        if (!take_turn(loader) &&
            (is_done(&engine->core) ||
             pthread_cond_timedwait(&engine->loader_needed, &engine->lock, &until) != 0))
            break;
    }
    bool done = is_done(&engine->core);
    engine_unlock(engine);
    return done;
}

bool loader_unload(struct loader *loader)
{
    bool is_complete = true;
    while (loader->class_count > 0) {
        struct client_class *class = &loader->classes[--loader->class_count];
        is_complete &= class->leased == 0;
        class_close(class);
    }
    registry_close(&loader->registry);
    free(loader->classes);
    if (is_complete)
        device_close(&loader->device);
    return is_complete;
}
