#include "broker/transport/nng_lane.h"

#include <stdio.h>
#include <unistd.h>

#include "broker/transport/calls.h"
#include "shared/util/error.h"

/* After running out of descriptors. */
enum { ACCEPT_PAUSE_MS = 100 };

/* Without memory for a reply, closing is the only way to end the caller's wait. */
static void send_reply(struct call *call)
{
    struct pipe_reply *reply = call_encode_reply(call);
    if (reply)
        pipe_send(call->later.pipe, reply);
    else
        pipe_close(call->later.pipe);
}

static void reply_to_change(const struct change_reply *later, json_t *answer, const imux_error *error)
{
    struct call call = {.type = WIRE_ADMIN, .later = *later, .answer.json = answer};
    if (!answer)
        call.error = *error;
    send_reply(&call);
    pipe_release(later->pipe);
}

/* Called with the lock held, which it releases while a report is encoded. */
static void handle_call(struct nng_lane *lane, struct pipe *pipe, struct call call)
{
    uint64_t token;
    if (pipe->peer) {
        call.client = pipe->peer->client;
        call_answer(&call, lane->admin);
    } else {
        wire_get(&call.arguments, &token, sizeof token);
        if (call.type != WIRE_BIND || !wire_finished(&call.arguments) ||
            !peer_table_bind(lane->peers, pipe, token))
            pipe_close(pipe);
    }
    if (call.answer.is_deferred) {
        pipe_retain(pipe);
        return;
    }
    engine_unlock(lane->engine);
    send_reply(&call);
    engine_lock(lane->engine);
}

static void handle_record(struct nng_lane *lane, struct pipe *pipe, const struct pipe_record *record)
{
    struct wire_reader reader = {record->bytes, record->size, false};
    struct wire_header header;
    wire_get(&reader, &header, sizeof header);
    struct client *client = pipe->peer ? pipe->peer->client : NULL;
    if (client && (header.type < WIRE_BIND || header.type > WIRE_ADMIN))
        polling_receive(&lane->engine->polling, client, record->bytes, record->size, clock_now());
    else
        handle_call(lane, pipe,
                    (struct call){.type = header.type,
                                  .number = header.number,
                                  .arguments = reader,
                                  .later = {reply_to_change, pipe, record->request_id}});
}

/* Has the pipe read again, or forgets it if it is closed. With the lock held. */
static void receive_or_remove(struct nng_lane *lane, struct pipe *pipe)
{
    static const imux_error reason = {IMUX_BROKER_LOST, false, "the connection's nng pipe was closed"};
    if (pipe_receive(pipe))
        return;
    struct peer *peer = peer_table_remove_pipe(pipe);
    if (peer)
        peer_end(peer, &lane->engine->core, &reason);
    pipe_release(pipe);
}

/*
 * The pipe is read again before a job runs here, so that a job which turns out long can still be cancelled.
 * The lock is kept meanwhile, because releasing it with a job waiting would wake a worker.
 */
static void on_input(void *argument)
{
    struct pipe *pipe = argument;
    struct nng_lane *lane = pipe->owner;
    pipe_take_input(pipe);
    engine_lock(lane->engine);
    for (struct pipe_record record; pipe_next_record(pipe, &record);)
        handle_record(lane, pipe, &record);
    receive_or_remove(lane, pipe);
    workers_run_inline(lane->workers);
    engine_unlock(lane->engine);
}

static void add_pipe(struct nng_lane *lane, nng_stream *stream)
{
    struct pipe *pipe = pipe_create(stream, on_input, lane);
    if (!pipe)
        return;
    engine_lock(lane->engine);
    if (peer_table_add_pipe(lane->peers, pipe))
        pipe_greet(pipe);
    else
        pipe_close(pipe);
    receive_or_remove(lane, pipe);
    engine_unlock(lane->engine);
}

static void on_accepted(void *argument)
{
    struct nng_lane *lane = argument;
    int result = nng_aio_result(lane->accept);
    if (result == NNG_ECLOSED || result == NNG_ECANCELED)
        return;
    if (result == 0 && !lane->is_pausing)
        add_pipe(lane, nng_aio_get_output(lane->accept, 0));
    lane->is_pausing = result != 0;
    if (lane->is_pausing)
        nng_sleep_aio(ACCEPT_PAUSE_MS, lane->accept);
    else
        nng_stream_listener_accept(lane->listener, lane->accept);
}

static void stop_listening(struct nng_lane *lane)
{
    nng_aio_stop(lane->accept);
    nng_aio_free(lane->accept);
    if (lane->listener)
        nng_stream_listener_free(lane->listener);
    lane->accept = NULL;
    lane->listener = NULL;
    lane->is_pausing = false;
}

static int listen_at(struct nng_lane *lane, const char *path, mode_t mode)
{
    char url[sizeof "ipc://" + sizeof(struct sockaddr_un)];
    snprintf(url, sizeof url, "ipc://%s", path);
    /* The fewest that it allows: each extra thread only adds hand-offs. */
    nng_init_set_parameter(NNG_INIT_NUM_TASK_THREADS, 2);
    nng_init_set_parameter(NNG_INIT_NUM_POLLER_THREADS, 1);
    nng_init_set_parameter(NNG_INIT_NUM_EXPIRE_THREADS, 1);
    nng_init_set_parameter(NNG_INIT_NUM_RESOLVER_THREADS, 1);
    return nng_stream_listener_alloc(&lane->listener, url)
               ?: nng_stream_listener_set_int(lane->listener, NNG_OPT_IPC_PERMISSIONS, (int)mode)
                  ?: nng_aio_alloc(&lane->accept, on_accepted, lane)
                     ?: nng_stream_listener_listen(lane->listener);
}

/*
 * nng removes its path when it stops listening, even if another broker has that path by then. So it listens
 * under another name, and the endpoint renames the file.
 */
imux_status nng_lane_listen(struct nng_lane *lane, struct endpoint *endpoint, imux_error *error)
{
    struct sockaddr_un temporary = endpoint->paths.nng;
    sprintf(strrchr(temporary.sun_path, '.'), "~%03x", getpid() & 0xfff);
    stop_listening(lane);
    int result = listen_at(lane, temporary.sun_path, endpoint->socket_mode);
    if (result != 0)
        return error_set(error, IMUX_SYSTEM_ERROR, "cannot listen at '%s': %s", endpoint->paths.nng.sun_path,
                         nng_strerror(result));
    TRY(endpoint_adopt_nng_socket(endpoint, temporary.sun_path, error));
    nng_stream_listener_accept(lane->listener, lane->accept);
    return IMUX_OK;
}

void nng_lane_stop(struct nng_lane *lane)
{
    stop_listening(lane);
    pipes_wait_until_none();
    nng_fini();
}
