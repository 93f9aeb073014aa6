#include "broker/transport/control.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "broker/errands.h"
#include "shared/clock.h"
#include "shared/error.h"

/* How long a process that has hung up gets to finish dying, when the broker is about to exit. */
enum { EXIT_GRACE_MS = 100 };

sigset_t control_stop_signals(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    return signals;
}

static sigset_t handled_signals(void)
{
    sigset_t signals = control_stop_signals();
    sigaddset(&signals, CONTROL_NUDGE);
    return signals;
}

void control_block_signals(void)
{
    sigset_t signals = handled_signals();
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    signal(SIGPIPE, SIG_IGN);
}

static bool add_source(const struct control *control, int descriptor, uint32_t events,
                       const enum source_kind *source)
{
    struct epoll_event event = {.events = events, .data.ptr = (void *)source};
    return epoll_ctl(control->epoll, EPOLL_CTL_ADD, descriptor, &event) == 0;
}

static void remove_source(const struct control *control, int descriptor)
{
    epoll_ctl(control->epoll, EPOLL_CTL_DEL, descriptor, NULL);
}

/* Ends the connection. Returns whether the peer's process may still have a device arena mapped. */
static bool disconnect(struct control *control, struct peer *peer, bool is_gone)
{
    static const imux_error reason = {IMUX_BROKER_LOST, false, "the broker closed the connection"};
    engine_lock(control->engine);
    peer->stage = PEER_LINGERING;
    peer_end(peer, &control->engine->core, &reason);
    nng_pipe pipe = peer->pipe;
    peer->pipe = (nng_pipe)NNG_PIPE_INITIALIZER;
    peer->token = 0;
    if (peer->client && (is_gone || peer->closed_device))
        peer->client->may_map_lease = false;
    bool may_map = peer->client && peer->client->may_map_lease;
    engine_unlock(control->engine);
    remove_source(control, peer->socket);
    if (nng_pipe_id(pipe) > 0)
        nng_pipe_close(pipe);
    return may_map;
}

static void forget(struct control *control, struct peer *peer)
{
    remove_source(control, peer->process);
    engine_lock(control->engine);
    list_remove(&peer->link);
    if (peer->client)
        core_let_go(&control->engine->core, peer->client);
    engine_unlock(control->engine);
    peer_destroy(peer);
}

static void accept_peers(struct control *control)
{
    for (int socket;
         (socket = accept4(control->endpoint->listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK)) >= 0;) {
        struct peer *peer = peer_create(socket);
        if (!peer)
            continue;
        engine_lock(control->engine);
        list_append(&control->peers, &peer->link);
        engine_unlock(control->engine);
        if (!add_source(control, socket, EPOLLIN, &peer->socket_source) ||
            (peer->process >= 0 && !add_source(control, peer->process, EPOLLIN, &peer->process_source))) {
            disconnect(control, peer, true);
            forget(control, peer);
        }
    }
}

/* Nothing can revoke a device mapping, so its arena waits for the process's exit. */
static void close_peer(struct control *control, struct peer *peer, bool has_exited)
{
    if (disconnect(control, peer, has_exited || peer->process < 0))
        return;
    forget(control, peer);
    /* Connections may have been left waiting for want of descriptors. */
    accept_peers(control);
}

/* Reads one message. False if the connection is over. */
static bool read_peer(struct control *control, struct peer *peer)
{
    union {
        struct wire_hello hello;
        struct wire_errand errand;
        char byte;
    } packet;
    struct packet_files files;
    ssize_t size = packet_receive(peer->socket, &packet, sizeof packet, &files);
    if (size < 0)
        return errno == EAGAIN;
    if (size == sizeof packet.errand && peer->client)
        return errands_submit(control->engine, peer->client, &packet.errand, files);
    packet_close_files(&files);
    if (size > 0 && peer->stage == PEER_GREETING)
        return peer_greet(peer, control->engine, &packet.hello, (size_t)size) == IMUX_OK;
    peer->closed_device = size == 1 && packet.byte == WIRE_DEVICE_CLOSED;
    return false;
}

static void answer_nudge(struct engine *engine)
{
    engine_lock(engine);
    core_abort_overdue(&engine->core, clock_now());
    status_page_add(&engine->core.page->heartbeat, 1);
    engine_unlock(engine);
}

/* A terminal signals the supervisor too, which passes that on, so with a supervisor it does the counting. */
static void start_stopping(struct control *control)
{
    struct engine *engine = control->engine;
    engine_lock(engine);
    engine_drain(engine);
    engine_unlock(engine);
    if (++control->stop_signals > 1 && !control->endpoint->page->supervisor_pid) {
        log_line("second signal: exiting at once");
        endpoint_unlink(control->endpoint);
        _exit(EXIT_FAILURE);
    }
}

static void handle_signal(struct control *control)
{
    struct signalfd_siginfo received;
    if (read(control->signals, &received, sizeof received) != sizeof received)
        return;
    if (received.ssi_signo == CONTROL_NUDGE)
        answer_nudge(control->engine);
    else
        start_stopping(control);
}

/* One event at a time, since handling one may free the peer that the next would name. */
static void *serve(void *argument)
{
    struct control *control = argument;
    pthread_setname_np(pthread_self(), "imux-control");
    for (;;) {
        struct epoll_event event;
        if (epoll_wait(control->epoll, &event, 1, -1) != 1)
            continue;
        enum source_kind *source = event.data.ptr;
        switch (*source) {
        case SOURCE_LISTENER:
            accept_peers(control);
            break;
        case SOURCE_SIGNALS:
            handle_signal(control);
            break;
        case SOURCE_TIMER:
            engine_tick(control->engine);
            break;
        case SOURCE_SOCKET:
            if (!read_peer(control, CONTAINER_OF(source, struct peer, socket_source)))
                close_peer(control, CONTAINER_OF(source, struct peer, socket_source), false);
            break;
        case SOURCE_PROCESS:
            close_peer(control, CONTAINER_OF(source, struct peer, process_source), true);
            break;
        case SOURCE_STOP:
            return NULL;
        }
    }
}

imux_status control_start(struct control *control, struct engine *engine, const struct endpoint *endpoint,
                          imux_error *error)
{
    static const enum source_kind sources[] = {SOURCE_LISTENER, SOURCE_SIGNALS, SOURCE_TIMER, SOURCE_STOP};
    sigset_t signals = handled_signals();
    control->engine = engine;
    control->endpoint = endpoint;
    control->epoll = epoll_create1(EPOLL_CLOEXEC);
    control->signals = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
    control->stop = eventfd(0, EFD_CLOEXEC);
    /* Edge-triggered, so that running out of descriptors does not become a busy loop. */
    if (!add_source(control, endpoint->listener, EPOLLIN | EPOLLET, &sources[SOURCE_LISTENER]) ||
        !add_source(control, control->signals, EPOLLIN, &sources[SOURCE_SIGNALS]) ||
        !add_source(control, engine->timer, EPOLLIN, &sources[SOURCE_TIMER]) ||
        !add_source(control, control->stop, EPOLLIN, &sources[SOURCE_STOP]) ||
        (errno = pthread_create(&control->thread, NULL, serve, control)) != 0)
        return error_from_errno(error, "cannot start the control thread");
    control->is_running = true;
    return IMUX_OK;
}

static bool has_exited(const struct peer *peer, int64_t deadline)
{
    return poll(&(struct pollfd){.fd = peer->process, .events = POLLIN}, 1, clock_ms_until(deadline)) == 1;
}

void control_stop(struct control *control)
{
    if (control->is_running) {
        eventfd_write(control->stop, 1);
        pthread_join(control->thread, NULL);
    }
    int64_t deadline = clock_deadline(EXIT_GRACE_MS);
    list_for_each(struct peer, peer, &control->peers, link) {
        if (peer->stage == PEER_OPEN)
            read_peer(control, peer);
        if (disconnect(control, peer, false))
            disconnect(control, peer, has_exited(peer, deadline));
        forget(control, peer);
    }
    const int descriptors[] = {control->epoll, control->signals, control->stop};
    for (size_t i = 0; i < COUNT_OF(descriptors); i++)
        if (descriptors[i] >= 0)
            close(descriptors[i]);
}
