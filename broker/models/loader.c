#include "broker/models/loader.h"

#include "broker/models/eviction.h"
#include "broker/models/on_demand.h"
#include "broker/models/tasks.h"

bool loader_step(struct registry *registry, int64_t now)
{
    bool has_evicted = eviction_step(registry, now);
    bool has_changed = task_queue_step(registry->tasks, THREAD_LOADER);
    return on_demand_step(registry) || has_changed || has_evicted;
}

bool loader_serve(struct registry *registry, bool (*is_done)(const struct core *core), int64_t deadline)
{
    struct engine *engine = registry->engine;
    engine_lock(engine);
    engine_check_latch(engine);
    for (;;) {
        int64_t now = clock_now();
        if (loader_step(registry, now))
            continue;
        if (is_done(&engine->core) || now >= deadline)
            break;
        int64_t due = eviction_next_due(registry, now);
        engine_wait(engine, &engine->models_changed, MIN(due, deadline));
    }
    bool done = is_done(&engine->core);
    engine_unlock(engine);
    return done;
}
