#include "broker/server.h"

#include <stdlib.h>
#include <unistd.h>

#include "broker/engine/thread_status.h"
#include "broker/engine/workers.h"
#include "broker/models/loader.h"
#include "broker/models/model_log.h"
#include "broker/supervisor/notify.h"
#include "broker/transport/nng_lane.h"
#include "shared/util/clock.h"
#include "shared/util/error.h"

/* How long interrupted jobs get to return. */
#define INTERRUPT_TIME (2 * SECOND)

struct broker {
    const struct config *config;
    const struct endpoint *endpoint;
    struct engine engine;
    struct admin admin;
    struct control control;
    struct nng_lane lane;
    struct loader loader;
};

static bool is_stopping(const struct core *core)
{
    return core->state > BROKER_OPERATIONAL;
}

static bool is_drained(const struct core *core)
{
    return core->unfinished == 0 || core->state == BROKER_FAILED;
}

static _Noreturn void abandon(const struct broker *broker, int exit_status)
{
    endpoint_unlink(broker->endpoint);
    _exit(exit_status);
}

static void end_clients(struct engine *engine, const imux_error *reason)
{
    engine_lock(engine);
    engine_advance(engine, BROKER_CLOSED);
    list_for_each(struct client, client, &engine->core.clients, link)
        core_end_client(&engine->core, client, reason);
    engine_unlock(engine);
}

static void abandon_if_fatal(struct broker *broker)
{
    imux_error error;
    if (fatal_latch_check(&broker->engine.latch, &error) == IMUX_OK)
        return;
    error_add_context(&error, "the broker failed");
    log_line("%s", error.message);
    end_clients(&broker->engine, &error);
    abandon(broker, EXIT_FAILURE);
}

static void announce(const struct broker *broker)
{
    announcement_of_all(&broker->loader.catalog.versions);
    log_line("serving at %s", broker->admin.socket);
    notify_manager("READY=1\nSTATUS=Serving");
}

static imux_status serve(struct broker *broker, imux_error *error)
{
    imux_status status = loader_load(&broker->loader, error);
    if (status != IMUX_OK && error->fatal) {
        log_line("%s", error->message);
        fatal_latch_set(&broker->engine.latch, error);
    }
    TRY(status);
    if (broker->endpoint->page->state == BROKER_OPERATIONAL)
        announce(broker);
    loader_serve(&broker->loader, is_stopping, NEVER);
    if (broker->endpoint->page->is_told_to_stop)
        notify_manager("STOPPING=1");
    if (!loader_serve(&broker->loader, is_drained, clock_now() + broker->config->drain_time))
        log_line("requests are still running at the end of drain_seconds; interrupting them");
    return IMUX_OK;
}

static void finish_requests(struct broker *broker)
{
    static const imux_error reason = {IMUX_BROKER_LOST, false, "the broker has shut down"};
    abandon_if_fatal(broker);
    end_clients(&broker->engine, &reason);
    if (!loader_serve(&broker->loader, is_drained, clock_now() + INTERRUPT_TIME)) {
        log_line("a model ignores its interruption; exiting without it");
        abandon(broker, EXIT_FAILURE);
    }
    abandon_if_fatal(broker);
}

static imux_status run_with_engine(struct broker *broker, imux_error *error)
{
    struct engine *engine = &broker->engine;
    roster_init(&broker->control.peers);
    imux_status status = nng_lane_start(&broker->lane, broker->endpoint, engine, &broker->control.peers,
                                        &broker->admin, error);
    if (status == IMUX_OK) {
        status = control_start(&broker->control, broker->config, engine, broker->endpoint, error);
        if (status == IMUX_OK)
            status = serve(broker, error);
        finish_requests(broker);
        control_stop(&broker->control);
    }
    nng_lane_stop(&broker->lane);
    workers_stop(engine);
    loader_serve(&broker->loader, is_drained, NEVER);
    janitor_stop(&broker->loader.janitor);
    abandon_if_fatal(broker);
    if (!loader_unload(&broker->loader))
        abandon(broker, EXIT_SUCCESS);
    return status;
}

imux_status broker_run(const struct config *config, struct estate *estate, imux_error *error)
{
    static struct broker broker; /* mostly scratch space, which stays untouched */
    struct endpoint *endpoint = &estate->endpoint;
    broker.config = config;
    broker.endpoint = endpoint;
    broker.admin =
        (struct admin){config, endpoint->paths.control.sun_path, &broker.engine, &broker.engine.core};
    loader_init(&broker.loader, config, estate, &broker.engine);
    activity_catch_crashes(endpoint->page);
    imux_status status = engine_init(&broker.engine, config, endpoint->page, error);
    if (status == IMUX_OK)
        status = run_with_engine(&broker, error);
    if (status == IMUX_OK)
        status = fatal_latch_check(&broker.engine.latch, error);
    engine_destroy(&broker.engine);
    return status;
}
