#include "broker/server.h"

#include <stdlib.h>
#include <unistd.h>

#include "broker/engine/client_setup.h"
#include "broker/engine/thread_status.h"
#include "broker/models/loader.h"
#include "broker/models/model_log.h"
#include "broker/models/room.h"
#include "broker/models/startup.h"
#include "broker/resources/heap.h"
#include "broker/supervisor/notify.h"
#include "broker/transport/control.h"
#include "shared/util/clock.h"
#include "shared/util/error.h"
#include "shared/util/log.h"

/* How long interrupted jobs get to return. */
#define INTERRUPT_TIME (2 * SECOND)

struct server {
    const struct config *config;
    struct endpoint *endpoint;
    struct device device;
    struct client_class *classes;
    struct engine engine;
    struct worker_pool workers;
    struct reclaimer reclaimer;
    struct registry registry;
    struct task_queue tasks;
    struct admin admin;
    struct peer_table peers;
    struct nng_lane lane;
    struct control control;
};

static bool holds_lock(const void *endpoint)
{
    return endpoint_has(endpoint, ENDPOINT_LOCK);
}

static void wire_parts(struct server *server, const struct config *config,
                       struct restart_state *restart_state)
{
    struct engine *engine = &server->engine;
    const char *socket = restart_state->endpoint.paths.control.sun_path;
    server->config = config;
    server->endpoint = &restart_state->endpoint;
    server->workers.engine = engine;
    reclaimer_init(&server->reclaimer, engine, &server->device, config->pinned_bytes);
    server->registry = (struct registry){.config = config,
                                         .engine = engine,
                                         .workers = &server->workers,
                                         .tasks = &server->tasks,
                                         .device = &server->device,
                                         .journal = restart_state->journal,
                                         .crash_history = &restart_state->crash_history,
                                         .weights_place = {socket, holds_lock, server->endpoint}};
    registry_init(&server->registry);
    budget_init(config->memory_budget, room_make_for_allocation, &server->registry);
    task_queue_init(&server->tasks, engine, &server->registry);
    server->admin = (struct admin){config, socket, engine, &engine->core, &server->workers, &server->tasks};
    peer_table_init(&server->peers);
    server->lane = (struct nng_lane){
        .engine = engine, .workers = &server->workers, .peers = &server->peers, .admin = &server->admin};
    server->control = (struct control){.config = config,
                                       .engine = engine,
                                       .endpoint = server->endpoint,
                                       .peers = &server->peers,
                                       .lane = &server->lane,
                                       .reclaimer = &server->reclaimer,
                                       .tasks = &server->tasks};
}

/* Makes the broker Operational, unless it is told to stop first. */
static imux_status start_serving(struct server *server, imux_error *error)
{
    struct engine *engine = &server->engine;
    const struct config *config = server->config;
    TRY(device_open(&server->device, config, error));
    TRY(startup_load_models(&server->registry, error));
    TRY(client_classes_create(config, &server->device, &engine->latch, &server->classes, error));
    TRY(registry_start_workers(&server->registry, 0, error));
    TRY(reclaimer_start(&server->reclaimer, error));
    TRY(task_queue_start_updaters(&server->tasks, error));
    engine_lock(engine);
    startup_begin_isolation(&server->registry);
    engine->core.classes = server->classes;
    engine->core.class_count = config->class_count;
    engine_advance(engine, BROKER_OPERATIONAL);
    engine_unlock(engine);
    return IMUX_OK;
}

/* This thread is the loader meanwhile. */
static imux_status serve(struct server *server, imux_error *error)
{
    const struct status_page *page = server->endpoint->page;
    imux_status status = start_serving(server, error);
    if (status != IMUX_OK && error->fatal) {
        log_line("%s", error->message);
        fatal_latch_set(&server->engine.latch, error);
    }
    TRY(status);
    if (page->state == BROKER_OPERATIONAL) {
        model_log_versions(&server->registry.versions);
        log_line("serving at %s", server->admin.socket);
        notify_manager("READY=1\nSTATUS=Serving");
    }
    loader_serve(&server->registry);
    if (page->is_told_to_stop)
        notify_manager("STOPPING=1");
    if (!loader_drain(&server->registry, clock_now() + server->config->drain_time))
        log_line("requests are still running at the end of drain_seconds; interrupting them");
    return IMUX_OK;
}

static _Noreturn void exit_at_once(const struct server *server, int exit_status)
{
    endpoint_unlink(server->endpoint);
    _exit(exit_status);
}

static void end_clients(struct engine *engine, const imux_error *reason)
{
    engine_lock(engine);
    engine_advance(engine, BROKER_CLOSED);
    list_for_each(struct client, client, &engine->core.clients, lifetime.link)
        core_end_client(&engine->core, client, reason);
    engine_unlock(engine);
}

static void exit_if_fatal(struct server *server)
{
    imux_error error;
    if (fatal_latch_check(&server->engine.latch, &error) == IMUX_OK)
        return;
    error_add_context(&error, "the broker failed");
    log_line("%s", error.message);
    end_clients(&server->engine, &error);
    exit_at_once(server, EXIT_FAILURE);
}

/* Afterwards no request is left, and no change of models. */
static void finish_requests(struct server *server)
{
    static const imux_error reason = {IMUX_BROKER_LOST, false, "the broker has shut down"};
    exit_if_fatal(server);
    end_clients(&server->engine, &reason);
    if (!loader_drain(&server->registry, clock_now() + INTERRUPT_TIME)) {
        log_line("a model ignores its interruption; exiting without it");
        exit_at_once(server, EXIT_FAILURE);
    }
    exit_if_fatal(server);
}

/* Stops the threads, and releases everything in the reverse order of start_serving. */
static void shut_down(struct server *server)
{
    nng_lane_stop(&server->lane);
    workers_stop(&server->workers);
    task_queue_stop_updaters(&server->tasks);
    reclaimer_stop(&server->reclaimer);
    exit_if_fatal(server);
    bool is_complete = client_classes_destroy(server->config, server->classes);
    registry_close(&server->registry);
    heap_close();
    /* Releasing the context would free device memory that a client still has mapped, which is undefined. */
    if (!is_complete)
        exit_at_once(server, server->control.failure.status == IMUX_OK ? EXIT_SUCCESS : EXIT_FAILURE);
    device_close(&server->device);
}

static imux_status run(struct server *server, imux_error *error)
{
    imux_status status = nng_lane_listen(&server->lane, server->endpoint, error);
    if (status == IMUX_OK) {
        status = control_start(&server->control, error);
        if (status == IMUX_OK)
            status = serve(server, error);
        finish_requests(server);
        control_stop(&server->control);
    }
    shut_down(server);
    TRY(status);
    /* The control thread has logged its reason. */
    if (server->control.failure.status != IMUX_OK)
        return error_set(error, server->control.failure.status, "%s", "");
    return fatal_latch_check(&server->engine.latch, error);
}

imux_status server_run(const struct config *config, struct restart_state *restart_state, imux_error *error)
{
    static struct server server; /* mostly scratch space, which stays untouched */
    wire_parts(&server, config, restart_state);
    thread_status_catch_crashes(server.endpoint->page);
    imux_status status = engine_init(&server.engine, config, server.endpoint->page, error);
    if (status == IMUX_OK)
        status = run(&server, error);
    engine_destroy(&server.engine);
    return status;
}
