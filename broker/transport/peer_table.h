/*
 * Every peer, and which nng pipe is whose. The engine's lock guards it.
 *
 * A welcome lets its process connect to the nng socket. That pipe is unbound until it sends the welcome's
 * token, and is closed once its process has no token left to send.
 */
#pragma once

#include "broker/transport/peer.h"
#include "broker/transport/pipe.h"

struct peer_table {
    struct list all;
    struct list arriving; /* the peers that have yet to use their tokens, the oldest first */
    struct list unbound_pipes;
};

void peer_table_init(struct peer_table *table);
void peer_table_add(struct peer_table *table, struct peer *peer);

/* Closes the peer's pipe. The peer stays in `all` alone. */
void peer_table_disconnect(struct peer_table *table, struct peer *peer);

/* The two steps of a connection to the nng socket. False means that it must be closed. */
bool peer_table_add_pipe(struct peer_table *table, struct pipe *pipe);
bool peer_table_bind(struct peer_table *table, struct pipe *pipe, uint64_t token);

/* Returns the peer that had bound the pipe, or NULL. */
struct peer *peer_table_remove_pipe(struct pipe *pipe);
