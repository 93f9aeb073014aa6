#include "broker/transport/nng_lane.h"

#include <nng/protocol/reqrep0/rep.h>
#include <stdio.h>

#include "broker/core/admission.h"
#include "broker/engine/workers.h"
#include "broker/transport/calls.h"
#include "broker/transport/doorman.h"
#include "shared/util/clock.h"
#include "shared/util/error.h"

enum { REQUEST_ID_SIZE = 4, REPLY_QUEUE_LENGTH = 1024, REPLY_TIMEOUT_MS = 1000 };

static imux_status nng_check(int result, const char *action, imux_error *error)
{
    return result == 0 ? IMUX_OK
                       : error_set(error, IMUX_SYSTEM_ERROR, "%s: %s", action, nng_strerror(result));
}

static bool bind_pipe(const struct nng_lane *lane, nng_pipe pipe, struct call *call)
{
    uint64_t token;
    wire_get(&call->arguments, &token, sizeof token);
    return call->type == WIRE_BIND && wire_finished(&call->arguments) &&
           peer_table_bind(lane->peers, pipe, token);
}

/* Takes the message. */
static void send_reply(const struct nng_lane *lane, struct call *call)
{
    nng_pipe pipe = nng_msg_get_pipe(call->message);
    if (!call_write_reply(call) || nng_sendmsg(lane->socket, call->message, 0) != 0) {
        nng_msg_free(call->message);
        nng_pipe_close(pipe);
    }
}

static void reply_to_change(const struct change *change, json_t *answer, const imux_error *error)
{
    struct call call = {.type = WIRE_ADMIN, .message = change->message, .report.json = answer};
    if (!answer)
        call.error = *error;
    send_reply(change->lane, &call);
}

/* Called with the lock held, which it releases. Takes the message. */
static void handle_call(struct nng_lane *lane, const struct peer *peer, struct call call, nng_msg *message)
{
    nng_pipe pipe = nng_msg_get_pipe(message);
    bool is_known = peer || bind_pipe(lane, pipe, &call);
    call.message = message;
    understudy_begin_call(&lane->understudy);
    if (peer) {
        call.client = peer->client;
        call_answer(&call, lane->admin);
    }
    if (call.change) {
        call.change->reply = reply_to_change;
        call.change->lane = lane;
        call.change->message = message;
    }
    engine_unlock(lane->engine);
    nng_recv_aio(lane->socket, lane->receive);
    if (!is_known) {
        nng_msg_free(message);
        nng_pipe_close(pipe);
    } else if (!call.change) {
        send_reply(lane, &call);
    }
    understudy_end_call(&lane->understudy);
}

/* Likewise. The next record cannot overtake this one, because the receive is armed only after admission. */
static void handle_record(struct nng_lane *lane, struct client *client, nng_msg *message)
{
    struct engine *engine = lane->engine;
    int64_t now = clock_now();
    bool is_alone = !engine->has_guest;
    if (is_alone)
        understudy_begin_record(&lane->understudy, now);
    scheduler_advance(&engine->core.scheduler, now);
    admission_receive(&engine->core, client, nng_msg_body(message), nng_msg_len(message), now);
    nng_recv_aio(lane->socket, lane->receive);
    workers_stand_in(engine);
    if (is_alone)
        understudy_end_record(&lane->understudy);
    engine_unlock(engine);
    nng_msg_free(message);
}

static void on_receive(void *argument)
{
    struct nng_lane *lane = argument;
    if (nng_aio_result(lane->receive) != 0)
        return;
    nng_msg *message = nng_aio_get_msg(lane->receive);
    struct wire_reader reader = {nng_msg_body(message), nng_msg_len(message), false};
    struct wire_header header;
    wire_get(&reader, &header, sizeof header);
    engine_lock(lane->engine);
    struct peer *peer = peer_table_find(lane->peers, nng_msg_get_pipe(message));
    if (peer && peer->client && (header.type < WIRE_BIND || header.type > WIRE_ADMIN))
        handle_record(lane, peer->client, message);
    else
        handle_call(lane, peer, (struct call){.type = header.type, .arguments = reader}, message);
}

static bool read_process(nng_pipe pipe, struct ucred *process)
{
    uint64_t pid, uid;
    if (nng_pipe_get_uint64(pipe, NNG_OPT_PEER_PID, &pid) != 0 ||
        nng_pipe_get_uint64(pipe, NNG_OPT_PEER_UID, &uid) != 0)
        return false;
    *process = (struct ucred){.pid = (pid_t)pid, .uid = (uid_t)uid};
    return true;
}

static void on_pipe_added(nng_pipe pipe, nng_pipe_ev event, void *argument)
{
    struct nng_lane *lane = argument;
    struct ucred process;
    (void)event;
    int64_t deadline = clock_now() + lane->admin->config->handshake_time;
    bool is_known = read_process(pipe, &process);
    engine_lock(lane->engine);
    bool is_kept = is_known && peer_table_add_pipe(lane->peers, &process, pipe, deadline);
    engine_unlock(lane->engine);
    if (!is_kept)
        nng_pipe_close(pipe);
}

/* nng closes a pipe without a word for an oversized message, so the client hears of it from here. */
static void on_pipe_removed(nng_pipe pipe, nng_pipe_ev event, void *argument)
{
    static const imux_error reason = {IMUX_BROKER_LOST, false, "the connection's nng pipe was closed"};
    struct nng_lane *lane = argument;
    (void)event;
    engine_lock(lane->engine);
    struct peer *peer = peer_table_remove_pipe(lane->peers, pipe);
    if (peer)
        peer_end(peer, &lane->engine->core, &reason);
    engine_unlock(lane->engine);
}

static imux_status open_socket(struct nng_lane *lane, imux_error *error)
{
    static const char action[] = "setting up nng";
    /* The fewest that it allows: each extra thread only adds hand-offs. */
    nng_init_set_parameter(NNG_INIT_NUM_TASK_THREADS, 2);
    nng_init_set_parameter(NNG_INIT_NUM_POLLER_THREADS, 1);
    nng_init_set_parameter(NNG_INIT_NUM_EXPIRE_THREADS, 1);
    nng_init_set_parameter(NNG_INIT_NUM_RESOLVER_THREADS, 1);
    TRY(nng_check(nng_rep0_open_raw(&lane->socket), action, error));
    TRY(nng_check(understudy_start(&lane->understudy), action, error));
    TRY(nng_check(nng_socket_set_size(lane->socket, NNG_OPT_RECVMAXSZ, REQUEST_ID_SIZE + WIRE_MAX_RECORD),
                  action, error));
    TRY(nng_check(nng_socket_set_int(lane->socket, NNG_OPT_SENDBUF, REPLY_QUEUE_LENGTH), action, error));
    TRY(nng_check(nng_socket_set_ms(lane->socket, NNG_OPT_SENDTIMEO, REPLY_TIMEOUT_MS), action, error));
    TRY(nng_check(nng_pipe_notify(lane->socket, NNG_PIPE_EV_ADD_PRE, on_pipe_added, lane), action, error));
    TRY(nng_check(nng_pipe_notify(lane->socket, NNG_PIPE_EV_REM_POST, on_pipe_removed, lane), action, error));
    return nng_check(nng_aio_alloc(&lane->receive, on_receive, lane), action, error);
}

imux_status nng_lane_start(struct nng_lane *lane, const struct endpoint *endpoint, struct engine *engine,
                           struct peer_table *peers, const struct admin *admin, imux_error *error)
{
    const struct socket_paths *paths = &endpoint->paths;
    *lane = (struct nng_lane){.engine = engine, .peers = peers, .admin = admin};
    doorman_post(paths->nng.sun_path, engine, peers);
    TRY(open_socket(lane, error));
    char url[sizeof "ipc://" + sizeof paths->nng.sun_path];
    snprintf(url, sizeof url, "ipc://%s", paths->nng.sun_path);
    nng_listener listener;
    TRY(nng_check(nng_listener_create(&listener, lane->socket, url), url, error));
    TRY(nng_check(nng_listener_set_int(listener, NNG_OPT_IPC_PERMISSIONS, (int)endpoint->socket_mode), url,
                  error));
    TRY(nng_check(nng_listener_start(listener, 0), url, error));
    nng_recv_aio(lane->socket, lane->receive);
    return IMUX_OK;
}

void nng_lane_stop(struct nng_lane *lane)
{
    nng_aio_stop(lane->receive);
    understudy_stop(&lane->understudy);
    nng_close(lane->socket);
    nng_aio_free(lane->receive);
    nng_fini();
}
