#include "broker/engine/reclaimer.h"

#include <errno.h>
#include <unistd.h>

#include "broker/engine/client_setup.h"
#include "broker/engine/device_lease.h"
#include "broker/engine/loan_mapping.h"
#include "broker/engine/sweeper.h"
#include "shared/util/error.h"
#include "shared/util/log.h"

enum { TRAILING_SWEEPS = 2 };

static imux_status perform(struct engine *engine, const struct control_request *request,
                           struct wire_control_reply *reply, int *reply_file)
{
    switch (request->asked.action) {
    case WIRE_RECLAIM:
        return loan_mapping_close(engine, request->client, request->asked.id, &reply->error);
    case WIRE_LEASE_AS_DESCRIPTOR:
        return device_lease_export_descriptor(engine, request->client, reply_file, &reply->error);
    default:
        return loan_mapping_open(engine, request, &reply->id, &reply->error);
    }
}

/* This and the next two are called with the lock held, which they release meanwhile. */
static void answer(struct engine *engine, struct control_request *request)
{
    struct wire_control_reply reply = {.id = 0};
    int file = -1;
    list_remove(&request->link);
    engine_unlock(engine);
    imux_status status = perform(engine, request, &reply, &file);
    if (status != IMUX_OK && reply.error.fatal)
        fatal_latch_set(&engine->latch, &reply.error);
    bool is_loan = request->asked.action == WIRE_LEND_FILE || request->asked.action == WIRE_LEND_DEVICE;
    /* A client that has stopped waiting does not know the id, and so could never take the loan back. */
    if (!control_request_reply(request, &reply, file) && status == IMUX_OK && is_loan)
        loan_mapping_close(engine, request->client, reply.id, NULL);
    if (file >= 0)
        close(file);
    control_request_destroy(request, engine);
    engine_lock(engine);
}

/* Transfers go through the bounce buffers instead, so a failure to pin costs only speed. */
static void report_pinning(struct reclaimer *reclaimer, const struct client *client, imux_error *error)
{
    log_line("client '%s': %s", client->name, error->message);
    if (error->fatal)
        fatal_latch_set(&reclaimer->engine->latch, error);
}

static void pin(struct reclaimer *reclaimer, struct client *client)
{
    imux_error error;
    list_remove(&client->memory.pinning_link);
    engine_unlock(reclaimer->engine);
    pthread_mutex_lock(&reclaimer->engine->sweeping.lock);
    if (fatal_latch_check(&reclaimer->engine->latch, NULL) == IMUX_OK &&
        pins_grow(&client->pins, &reclaimer->pin_budget, &error) != IMUX_OK)
        report_pinning(reclaimer, client, &error);
    pthread_mutex_unlock(&reclaimer->engine->sweeping.lock);
    engine_lock(reclaimer->engine);
}

static void reclaim(struct reclaimer *reclaimer, struct client *client)
{
    struct engine *engine = reclaimer->engine;
    struct client_class *class = client->class;
    struct device_arena *arena = client->memory.may_map_lease ? NULL : client->memory.lease;
    imux_error error;
    list_remove(&client->lifetime.link);
    engine_unlock(engine);
    if (fatal_latch_check(&engine->latch, NULL) == IMUX_OK &&
        pins_release(&client->pins, &reclaimer->pin_budget, &error) != IMUX_OK)
        report_pinning(reclaimer, client, &error);
    loan_mapping_close_all(engine, client);
    client_destroy(client);
    if (arena)
        device_lease_take_back(engine, &class->device_arenas, arena);
    engine_lock(engine);
    core_free_room(&engine->core, class);
}

/* A client to destroy that no control request, sweep or pinning refers to any more. */
static struct client *find_reclaimable(const struct core_effects *effects)
{
    list_for_each(struct client, client, &effects->to_destroy, lifetime.link)
        if (client->lifetime.control_requests == 0 && !client->lifetime.is_being_swept &&
            !list_is_linked(&client->memory.pinning_link))
            return client;
    return NULL;
}

/* One of each kind of work, so that none can starve the others. */
bool reclaimer_step(struct reclaimer *reclaimer)
{
    const struct core_effects *effects = &reclaimer->engine->core.effects;
    struct control_request *request = list_first(&reclaimer->requests, struct control_request, link);
    if (request)
        answer(reclaimer->engine, request);
    struct client *to_pin = list_first(&effects->to_pin, struct client, memory.pinning_link);
    if (to_pin)
        pin(reclaimer, to_pin);
    struct client *to_destroy = find_reclaimable(effects);
    if (to_destroy)
        reclaim(reclaimer, to_destroy);
    return request || to_pin || to_destroy;
}

/* The sweeps go on a little longer than the requests, for the releases that follow those. */
static void sweep_if_due(struct reclaimer *reclaimer)
{
    struct engine *engine = reclaimer->engine;
    struct sweep sweep = {.is_urgent = false};
    if (clock_now() < engine->sweeping.due)
        return;
    if (engine->core.effects.has_used_memory)
        reclaimer->sweeps_left = TRAILING_SWEEPS;
    engine->core.effects.has_used_memory = false;
    engine_unlock(engine);
    sweeper_run(engine, &sweep);
    engine_lock(engine);
    bool goes_on = reclaimer->sweeps_left > 0 || sweep.has_more || engine->core.effects.has_used_memory;
    reclaimer->sweeps_left -= reclaimer->sweeps_left > 0;
    engine->sweeping.due = goes_on ? clock_now() + SWEEP_PERIOD : NEVER;
}

static void *serve(void *argument)
{
    struct reclaimer *reclaimer = argument;
    struct engine *engine = reclaimer->engine;
    imux_error error;
    pthread_setname_np(pthread_self(), "imux-reclaimer");
    if (device_enter(reclaimer->device, &error) != IMUX_OK)
        fatal_latch_set(&engine->latch, &error);
    engine_lock(engine);
    for (;;) {
        engine_check_latch(engine);
        sweep_if_due(reclaimer);
        if (reclaimer_step(reclaimer))
            continue;
        if (reclaimer->stop_requested)
            break;
        engine_wait(engine, &engine->clients_changed, engine->sweeping.due);
    }
    engine_unlock(engine);
    return NULL;
}

void reclaimer_init(struct reclaimer *reclaimer, struct engine *engine, const struct device *device,
                    size_t pin_budget)
{
    *reclaimer = (struct reclaimer){.engine = engine, .device = device, .pin_budget = pin_budget};
    list_init(&reclaimer->requests);
}

imux_status reclaimer_start(struct reclaimer *reclaimer, imux_error *error)
{
    if ((errno = pthread_create(&reclaimer->thread, NULL, serve, reclaimer)) != 0)
        return error_from_errno(error, "cannot start the reclaimer thread");
    reclaimer->is_running = true;
    return IMUX_OK;
}

void reclaimer_submit(struct reclaimer *reclaimer, struct control_request *request)
{
    engine_lock(reclaimer->engine);
    list_append(&reclaimer->requests, &request->link);
    pthread_cond_signal(&reclaimer->engine->clients_changed);
    engine_unlock(reclaimer->engine);
}

void reclaimer_stop(struct reclaimer *reclaimer)
{
    if (!reclaimer->is_running)
        return;
    engine_lock(reclaimer->engine);
    reclaimer->stop_requested = true;
    pthread_cond_signal(&reclaimer->engine->clients_changed);
    engine_unlock(reclaimer->engine);
    pthread_join(reclaimer->thread, NULL);
    reclaimer->is_running = false;
}
