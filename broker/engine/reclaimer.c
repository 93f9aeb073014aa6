#include "broker/engine/reclaimer.h"

#include <errno.h>

#include "broker/engine/device_lease.h"
#include "broker/engine/loan_mapping.h"
#include "shared/util/error.h"

/* Transfers go through the bounce buffers instead, so a failure to pin costs only speed. */
static void report_pinning(struct janitor *janitor, const struct client *client, imux_error *error)
{
    log_line("client '%s': %s", client->name, error->message);
    if (error->fatal)
        fatal_latch_set(&janitor->engine->latch, error);
}

/* Called with the lock held, which it lets go of meanwhile. */
static void reclaim(struct janitor *janitor, struct client *client)
{
    struct engine *engine = janitor->engine;
    struct client_class *class = client->class;
    struct device_arena *arena = client->may_map_lease ? NULL : client->lease;
    list_remove(&client->link);
    engine_unlock(engine);
    imux_error error;
    if (fatal_latch_check(&engine->latch, NULL) == IMUX_OK &&
        pins_release(&client->pins, &janitor->pin_budget, &error) != IMUX_OK)
        report_pinning(janitor, client, &error);
    lending_close_all(engine, client);
    client_destroy(client);
    if (arena)
        leasing_take_back(engine, class, arena);
    engine_lock(engine);
    core_free_room(&engine->core, class);
}

/* Likewise. */
static void pin(struct janitor *janitor, struct client *client)
{
    imux_error error;
    list_remove(&client->pinning_link);
    engine_unlock(janitor->engine);
    if (fatal_latch_check(&janitor->engine->latch, NULL) == IMUX_OK &&
        pins_grow(&client->pins, &janitor->pin_budget, &error) != IMUX_OK)
        report_pinning(janitor, client, &error);
    engine_lock(janitor->engine);
}

/* A retired client that no errand and no pinning refers to any more. */
static struct client *find_reclaimable(struct core *core)
{
    list_for_each(struct client, client, &core->retired, link)
        if (client->errands == 0 && !list_is_linked(&client->pinning_link))
            return client;
    return NULL;
}

/* One of each kind of work, so that none can starve the others. False if there was nothing to do. */
static bool take_turn(struct janitor *janitor)
{
    struct engine *engine = janitor->engine;
    bool errand = errands_run_next(engine, &engine->errands);
    struct client *to_pin = list_first(&engine->core.pinning, struct client, pinning_link);
    if (to_pin)
        pin(janitor, to_pin);
    struct client *retired = find_reclaimable(&engine->core);
    if (retired)
        reclaim(janitor, retired);
    return errand || to_pin || retired;
}

static void *serve(void *argument)
{
    struct janitor *janitor = argument;
    struct engine *engine = janitor->engine;
    imux_error error;
    pthread_setname_np(pthread_self(), "imux-janitor");
    if (device_enter(janitor->device, &error) != IMUX_OK)
        fatal_latch_set(&engine->latch, &error);
    engine_lock(engine);
    for (;;) {
        engine_heed_latch(engine);
        if (take_turn(janitor))
            continue;
        if (janitor->is_dismissed)
            break;
        pthread_cond_wait(&engine->janitor_needed, &engine->lock);
    }
    engine_unlock(engine);
    return NULL;
}

imux_status janitor_start(struct janitor *janitor, struct engine *engine, const struct device *device,
                          size_t pin_budget, imux_error *error)
{
    *janitor = (struct janitor){.engine = engine, .device = device, .pin_budget = pin_budget};
    if ((errno = pthread_create(&janitor->thread, NULL, serve, janitor)) != 0)
        return error_from_errno(error, "cannot start the janitor thread");
    janitor->is_running = true;
    return IMUX_OK;
}

void janitor_stop(struct janitor *janitor)
{
    if (!janitor->is_running)
        return;
    engine_lock(janitor->engine);
    janitor->is_dismissed = true;
    pthread_cond_signal(&janitor->engine->janitor_needed);
    engine_unlock(janitor->engine);
    pthread_join(janitor->thread, NULL);
    janitor->is_running = false;
}
