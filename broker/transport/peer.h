/* One process at the other end of a control socket and of the nng pipe that its token binds. */
#pragma once

#include <nng/nng.h>

#include "broker/core/identity.h"
#include "broker/engine/engine.h"

enum peer_stage {
    PEER_GREETING,
    PEER_WELCOMED, /* it has a token */
    PEER_OPEN,
    PEER_LINGERING /* disconnected, but its process may still have a device arena mapped */
};

enum source_kind {
    SOURCE_LISTENER,
    SOURCE_SIGNALS,
    SOURCE_TIMER,
    SOURCE_STOP,
    SOURCE_SOCKET,
    SOURCE_PROCESS
};

/* The control thread owns it. The links, `stage`, `dials_left` and `pipe` are under the engine's lock. */
struct peer {
    struct list link, arriving_link, pipe_link; /* in the roster */
    enum peer_stage stage;
    int socket;                                     /* its client's, if it has one */
    int process;                                    /* a pidfd; -1 before the hello, or if there is none */
    enum source_kind socket_source, process_source; /* what epoll points to */
    struct ucred credentials;
    struct identity identity; /* its client's, if it has one */
    int64_t deadline;         /* for using its token */
    uint64_t token;           /* 0 until it is welcomed; only the control thread sets it */
    uint32_t dials_left;      /* connections that its process may make to the nng socket */
    nng_pipe pipe;
    struct client *client; /* NULL for an admin */
    bool closed_device;
};

/* Takes `socket`. If no class admits its process, or on a failure, it says why, closes it and returns NULL.
 */
struct peer *peer_create(int socket, const struct config *config, struct overflow_ids overflow);

/* Answers a hello with a welcome or a refusal. */
imux_status peer_greet(struct peer *peer, struct engine *engine, const struct config *config,
                       const struct wire_hello *hello, size_t size);

/* Tells a peer that is about to be closed that it may try again. */
void peer_turn_away(const struct peer *peer, struct engine *engine, const char *why);

/* Processes that the broker's PID namespace does not hold all have pid 0. */
static inline bool is_same_process(const struct ucred *a, const struct ucred *b)
{
    return a->pid == b->pid && a->uid == b->uid;
}

/* Under the lock. The control thread learns of it by the socket's hang-up. */
void peer_end(struct peer *peer, struct core *core, const imux_error *reason);

void peer_destroy(struct peer *peer);
