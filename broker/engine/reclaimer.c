#include "broker/engine/reclaimer.h"

#include <errno.h>

#include "broker/engine/device_lease.h"
#include "broker/engine/loan_mapping.h"
#include "shared/util/error.h"

/* Transfers go through the bounce buffers instead, so a failure to pin costs only speed. */
static void report_pinning(struct reclaimer *reclaimer, const struct client *client, imux_error *error)
{
    log_line("client '%s': %s", client->name, error->message);
    if (error->fatal)
        fatal_latch_set(&reclaimer->engine->latch, error);
}

/* Called with the lock held, which it lets go of meanwhile. */
static void reclaim(struct reclaimer *reclaimer, struct client *client)
{
    struct engine *engine = reclaimer->engine;
    struct client_class *class = client->class;
    struct device_arena *arena = client->may_map_lease ? NULL : client->lease;
    list_remove(&client->link);
    engine_unlock(engine);
    imux_error error;
    if (fatal_latch_check(&engine->latch, NULL) == IMUX_OK &&
        pins_release(&client->pins, &reclaimer->pin_budget, &error) != IMUX_OK)
        report_pinning(reclaimer, client, &error);
    lending_close_all(engine, client);
    client_destroy(client);
    if (arena)
        leasing_take_back(engine, class, arena);
    engine_lock(engine);
    core_free_room(&engine->core, class);
}

/* Likewise. */
static void pin(struct reclaimer *reclaimer, struct client *client)
{
    imux_error error;
    list_remove(&client->pinning_link);
    engine_unlock(reclaimer->engine);
    if (fatal_latch_check(&reclaimer->engine->latch, NULL) == IMUX_OK &&
        pins_grow(&client->pins, &reclaimer->pin_budget, &error) != IMUX_OK)
        report_pinning(reclaimer, client, &error);
    engine_lock(reclaimer->engine);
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
static bool take_turn(struct reclaimer *reclaimer)
{
    struct engine *engine = reclaimer->engine;
    bool errand = errands_run_next(engine, &engine->errands);
    struct client *to_pin = list_first(&engine->core.pinning, struct client, pinning_link);
    if (to_pin)
        pin(reclaimer, to_pin);
    struct client *retired = find_reclaimable(&engine->core);
    if (retired)
        reclaim(reclaimer, retired);
    return errand || to_pin || retired;
}

static void *serve(void *argument)
{
    struct reclaimer *reclaimer = argument;
    struct engine *engine = reclaimer->engine;
    imux_error error;
    pthread_setname_np(pthread_self(), "imux-janitor");
    if (device_enter(reclaimer->device, &error) != IMUX_OK)
        fatal_latch_set(&engine->latch, &error);
    engine_lock(engine);
    for (;;) {
        engine_heed_latch(engine);
        if (take_turn(reclaimer))
            continue;
        if (reclaimer->stop_requested)
            break;
        pthread_cond_wait(&engine->reclaimer_needed, &engine->lock);
    }
    engine_unlock(engine);
    return NULL;
}

imux_status reclaimer_start(struct reclaimer *reclaimer, struct engine *engine, const struct device *device,
                            size_t pin_budget, imux_error *error)
{
    *reclaimer = (struct reclaimer){.engine = engine, .device = device, .pin_budget = pin_budget};
    if ((errno = pthread_create(&reclaimer->thread, NULL, serve, reclaimer)) != 0)
        return error_from_errno(error, "cannot start the janitor thread");
    reclaimer->is_running = true;
    return IMUX_OK;
}

void reclaimer_stop(struct reclaimer *reclaimer)
{
    if (!reclaimer->is_running)
        return;
    engine_lock(reclaimer->engine);
    reclaimer->stop_requested = true;
    pthread_cond_signal(&reclaimer->engine->reclaimer_needed);
    engine_unlock(reclaimer->engine);
    pthread_join(reclaimer->thread, NULL);
    reclaimer->is_running = false;
}
