#include "broker/models/loader.h"

#include "broker/models/eviction.h"
#include "broker/models/on_demand.h"
#include "broker/models/room.h"
#include "broker/models/tasks.h"

bool loader_step(struct registry *registry, int64_t now)
{
    bool has_worked = eviction_step(registry, now);
    has_worked |= room_step(registry);
    has_worked |= task_queue_step(registry->tasks, THREAD_LOADER);
    return on_demand_step(registry, now) || has_worked;
}

static void await_work(struct registry *registry, int64_t deadline)
{
    int64_t due = eviction_next_due(registry, clock_now());
    engine_wait(registry->engine, &registry->engine->models_changed, MIN(due, deadline));
}

void loader_serve(struct registry *registry)
{
    struct engine *engine = registry->engine;
    engine_lock(engine);
    engine_check_latch(engine);
    while (engine->core.state <= BROKER_OPERATIONAL)
        if (!loader_step(registry, clock_now()))
            await_work(registry, NEVER);
    engine_unlock(engine);
}

static bool is_drained(const struct core *core)
{
    return core->unfinished == 0 || core->state == BROKER_FAILED;
}

bool loader_drain(struct registry *registry, int64_t deadline)
{
    struct engine *engine = registry->engine;
    engine_lock(engine);
    engine_check_latch(engine);
    while (is_drained(&engine->core) || clock_now() < deadline) {
        if (loader_step(registry, clock_now()))
            continue;
        if (is_drained(&engine->core))
            break;
        await_work(registry, deadline);
    }
    bool is_done = is_drained(&engine->core);
    engine_unlock(engine);
    return is_done;
}
