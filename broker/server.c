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

struct server {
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

static _Noreturn void abandon(const struct server *server, int exit_status)
{
    endpoint_unlink(server->endpoint);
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

static void abandon_if_fatal(struct server *server)
{
    imux_error error;
    if (fatal_latch_check(&server->engine.latch, &error) == IMUX_OK)
        return;
    error_add_context(&error, "the broker failed");
    log_line("%s", error.message);
    end_clients(&server->engine, &error);
    abandon(server, EXIT_FAILURE);
}

static void announce(const struct server *server)
{
    model_log_versions(&server->loader.registry.versions);
    log_line("serving at %s", server->admin.socket);
    notify_manager("READY=1\nSTATUS=Serving");
}

static imux_status serve(struct server *server, imux_error *error)
{
    imux_status status = loader_load(&server->loader, error);
    if (status != IMUX_OK && error->fatal) {
        log_line("%s", error->message);
        fatal_latch_set(&server->engine.latch, error);
    }
    TRY(status);
    if (server->endpoint->page->state == BROKER_OPERATIONAL)
        announce(server);
    loader_serve(&server->loader, is_stopping, NEVER);
    if (server->endpoint->page->is_told_to_stop)
        notify_manager("STOPPING=1");
    if (!loader_serve(&server->loader, is_drained, clock_now() + server->config->drain_time))
        log_line("requests are still running at the end of drain_seconds; interrupting them");
    return IMUX_OK;
}

static void finish_requests(struct server *server)
{
    static const imux_error reason = {IMUX_BROKER_LOST, false, "the broker has shut down"};
    abandon_if_fatal(server);
    end_clients(&server->engine, &reason);
    if (!loader_serve(&server->loader, is_drained, clock_now() + INTERRUPT_TIME)) {
        log_line("a model ignores its interruption; exiting without it");
        abandon(server, EXIT_FAILURE);
    }
    abandon_if_fatal(server);
}

static imux_status run_with_engine(struct server *server, imux_error *error)
{
    struct engine *engine = &server->engine;
    peer_table_init(&server->control.peers);
    imux_status status = nng_lane_start(&server->lane, server->endpoint, engine, &server->control.peers,
                                        &server->admin, error);
    if (status == IMUX_OK) {
        status = control_start(&server->control, server->config, engine, server->endpoint, error);
        if (status == IMUX_OK)
            status = serve(server, error);
        finish_requests(server);
        control_stop(&server->control);
    }
    nng_lane_stop(&server->lane);
    workers_stop(engine);
    loader_serve(&server->loader, is_drained, NEVER);
    reclaimer_stop(&server->loader.reclaimer);
    abandon_if_fatal(server);
    if (!loader_unload(&server->loader))
        abandon(server, EXIT_SUCCESS);
    return status;
}

imux_status server_run(const struct config *config, struct restart_state *restart_state, imux_error *error)
{
    static struct server server; /* mostly scratch space, which stays untouched */
    struct endpoint *endpoint = &restart_state->endpoint;
    server.config = config;
    server.endpoint = endpoint;
    server.admin =
        (struct admin){config, endpoint->paths.control.sun_path, &server.engine, &server.engine.core};
    loader_init(&server.loader, config, restart_state, &server.engine);
    thread_status_catch_crashes(endpoint->page);
    imux_status status = engine_init(&server.engine, config, endpoint->page, error);
    if (status == IMUX_OK)
        status = run_with_engine(&server, error);
    if (status == IMUX_OK)
        status = fatal_latch_check(&server.engine.latch, error);
    engine_destroy(&server.engine);
    return status;
}
