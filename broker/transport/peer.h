/* One process at the other end of a control socket, and of the nng pipe that its token binds. */
#pragma once

#include "broker/engine/engine.h"
#include "broker/transport/credentials.h"

/* What an event of the control thread's epoll points to. */
enum source_kind {
    SOURCE_LISTENER,
    SOURCE_SIGNALS,
    SOURCE_TIMER,
    SOURCE_STOP,
    SOURCE_SOCKET,
    SOURCE_PROCESS
};

struct peer {
    /* The control thread's own */
    int socket;  /* its client's, if it has one */
    int process; /* a pidfd; -1 before the hello, or if there is none */
    enum source_kind socket_source, process_source;
    struct ucred credentials;
    struct identity identity; /* its client's, if it has one */
    int64_t deadline;         /* for using its token */
    bool closed_device;

    /* The control thread sets these under the engine's lock. */
    uint64_t token;        /* 0 until it is welcomed */
    struct client *client; /* NULL for an admin */

    /* The peer table's, under the engine's lock */
    struct list link, arriving_link;
    struct pipe *pipe; /* NULL unless one is bound */
};

/* Takes `socket`. If no class admits its process, or on a failure, it says why, closes it and returns NULL.
 */
struct peer *peer_create(int socket, const struct config *config, struct overflow_ids overflow);

/* Answers a hello with a welcome or a refusal. */
imux_status peer_greet(struct peer *peer, struct engine *engine, const struct config *config,
                       const struct wire_hello *hello, size_t size);

/* Tells a peer that is about to be closed that it may try again. */
void peer_reject(const struct peer *peer, struct engine *engine, const char *why);

/* Under the lock. The control thread learns of it by the socket's hang-up. */
void peer_end(struct peer *peer, struct core *core, const imux_error *reason);

void peer_destroy(struct peer *peer);
