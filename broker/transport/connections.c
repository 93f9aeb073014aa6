#include "broker/transport/connections.h"

#include <errno.h>
#include <poll.h>
#include <sys/epoll.h>

#include "broker/transport/control_dispatch.h"
#include "shared/util/clock.h"
#include "shared/util/error.h"
#include "shared/util/log.h"

/* How long a process that has hung up gets to finish dying, when the broker is about to exit. */
enum { EXIT_GRACE_MS = 100 };

/* Connections that have not said hello. A client says it at once, so few of them are clients. */
enum { MAX_SILENT = 128 };

/* After running out of descriptors. */
#define ACCEPT_PAUSE (100 * MILLISECOND)

static void remove_source(const struct control *control, int descriptor)
{
    epoll_ctl(control->epoll, EPOLL_CTL_DEL, descriptor, NULL);
}

/* Ends the connection. Returns whether the peer's process may still have a device arena mapped. */
static bool disconnect(struct control *control, struct peer *peer, bool is_gone)
{
    static const imux_error reason = {IMUX_BROKER_LOST, false, "the broker closed the connection"};
    engine_lock(control->engine);
    peer_end(peer, &control->engine->core, &reason);
    peer_table_disconnect(control->peers, peer);
    if (peer->client && (is_gone || peer->closed_device))
        peer->client->memory.may_map_lease = false;
    bool may_map = peer->client && peer->client->memory.may_map_lease;
    engine_unlock(control->engine);
    remove_source(control, peer->socket);

    return may_map;
}

static void forget(struct control *control, struct peer *peer)
{
    remove_source(control, peer->process);
    engine_lock(control->engine);
    list_remove(&peer->link);
    if (peer->client)
        core_release_client(&control->engine->core, peer->client);
    engine_unlock(control->engine);
    peer_destroy(peer);
}

/* Nothing can revoke a device mapping, so its arena waits for the process's exit. */
void connections_close(struct control *control, struct peer *peer, bool has_exited)
{
    if (!disconnect(control, peer, has_exited || peer->process < 0))
        forget(control, peer);
}

static bool greet(struct control *control, struct peer *peer, const struct wire_hello *hello, size_t size)
{
    return peer_greet(peer, control->engine, control->config, hello, size) == IMUX_OK &&
           (peer->process < 0 || control_add_source(control, peer->process, &peer->process_source));
}

/* Reads one message. False if the connection is over. */
static bool read_peer(struct control *control, struct peer *peer)
{
    union {
        struct wire_hello hello;
        struct wire_control_request request;
        char byte;
    } packet;
    struct packet_files files;
    ssize_t size = packet_receive(peer->socket, &packet, sizeof packet, &files);
    if (size < 0)
        return errno == EAGAIN;
    if (size == sizeof packet.request && peer->client) {
        control_dispatch(control->reclaimer, control->tasks, peer->client, &packet.request, files);
        return true;
    }
    packet_close_files(&files);
    if (size > 0 && !peer->token)
        return greet(control, peer, &packet.hello, (size_t)size);
    peer->closed_device = size == 1 && packet.byte == WIRE_DEVICE_CLOSED;
    return false;
}

void connections_read(struct control *control, struct peer *peer)
{
    if (!read_peer(control, peer))
        connections_close(control, peer, false);
}

/* A process that floods the socket loses its own connections before anyone else's. */
static struct peer *find_excess(struct control *control, const struct peer *newest)
{
    struct peer *oldest = NULL, *oldest_sibling = NULL;
    size_t count = 0;
    engine_lock(control->engine);
    list_for_each_reversed(struct peer, peer, &control->peers->arriving, arriving_link) {
        if (peer->token || peer == newest)
            continue;
        count++;
        oldest = peer;
        oldest_sibling = credentials_match(&peer->credentials, &newest->credentials) ? peer : oldest_sibling;
    }
    engine_unlock(control->engine);
    return count < MAX_SILENT ? NULL : oldest_sibling ? oldest_sibling : oldest;
}

/* Its hello may have come since we last looked. */
static void drop_if_silent(struct control *control, struct peer *excess)
{
    if (read_peer(control, excess) && excess->token)
        return;
    peer_reject(excess, control->engine, "too many connections to the broker have yet to say hello");
    connections_close(control, excess, false);
}

static void add_peer(struct control *control, struct peer *peer)
{
    struct peer *excess;
    engine_lock(control->engine);
    peer_table_add(control->peers, peer);
    engine_unlock(control->engine);
    control->next_sweep = MIN(control->next_sweep, peer->deadline);
    if (!control_add_source(control, peer->socket, &peer->socket_source) || !read_peer(control, peer))
        connections_close(control, peer, true);
    else if (!peer->token && (excess = find_excess(control, peer)))
        drop_if_silent(control, excess);
}

/* The listener would stay readable, and the thread spin. */
static void pause_accepting(struct control *control)
{
    if (!control->has_paused_before)
        log_line("cannot accept a connection: %s; trying again", strerror(errno));
    remove_source(control, control->endpoint->listener);
    control->has_paused_before = true;
    control->is_accepting = false;
    control->next_sweep = MIN(control->next_sweep, clock_now() + ACCEPT_PAUSE);
}

void connections_accept(struct control *control)
{
    int socket = accept4(control->endpoint->listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (socket < 0 && errno != EAGAIN)
        pause_accepting(control);
    struct peer *peer = socket < 0 ? NULL : peer_create(socket, control->config, control->overflow);
    if (peer)
        add_peer(control, peer);
}

bool connections_start_accepting(struct control *control)
{
    static const enum source_kind source = SOURCE_LISTENER;
    control->is_accepting = control_add_source(control, control->endpoint->listener, &source);
    return control->is_accepting;
}

/* A listener leaves the epoll set as it is closed. */
imux_status connections_listen_again(struct control *control, imux_error *error)
{
    TRY(endpoint_listen(control->endpoint, error));
    if (!connections_start_accepting(control))
        pause_accepting(control);
    return IMUX_OK;
}

static struct peer *longest_arriving(struct control *control)
{
    engine_lock(control->engine);
    struct peer *peer = list_first(&control->peers->arriving, struct peer, arriving_link);
    engine_unlock(control->engine);
    return peer;
}

void connections_sweep(struct control *control, int64_t now)
{
    struct peer *peer;
    while ((peer = longest_arriving(control)) && peer->deadline <= now) {
        peer_reject(peer, control->engine, "the handshake took longer than the broker's handshake_seconds");
        connections_close(control, peer, false);
    }
    control->next_sweep = peer ? peer->deadline : NEVER;
    if (!control->is_accepting && !connections_start_accepting(control))
        pause_accepting(control);
}

static bool has_exited(const struct peer *peer, int64_t deadline)
{
    return poll(&(struct pollfd){.fd = peer->process, .events = POLLIN}, 1, clock_ms_until(deadline)) == 1;
}

void connections_close_all(struct control *control)
{
    int64_t deadline = clock_deadline(EXIT_GRACE_MS);
    list_for_each(struct peer, peer, &control->peers->all, link) {
        if (peer->client)
            read_peer(control, peer);
        if (disconnect(control, peer, false))
            disconnect(control, peer, has_exited(peer, deadline));
        forget(control, peer);
    }
}
