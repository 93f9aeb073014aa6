/*
 * Every peer, and which nng pipe is whose. The engine's lock guards it.
 *
 * A welcome lets its process open one connection to the nng socket. That is a stray until a token says whose
 * it is, and is closed once it is overdue or its process has no token left to send.
 */
#pragma once

#include "broker/transport/peer.h"

/* nng numbers its pipes consecutively, so they spread evenly. */
enum { PIPE_BUCKETS = 4096 };

struct peer_table {
    struct list all;
    struct list arriving; /* those that have yet to use their tokens, the oldest first */
    struct list unbound_pipes;
    struct list by_pipe[PIPE_BUCKETS];
};

void peer_table_init(struct peer_table *peer_table);
void peer_table_add(struct peer_table *peer_table, struct peer *peer);

/* The peer stays in `all` alone. Returns its pipe, if any, for the caller to close outside the lock. */
nng_pipe peer_table_disconnect(struct peer_table *peer_table, struct peer *peer);

/* Likewise returns the pipe of a stray that is overdue, if any. Otherwise `*next` is when one will be. */
nng_pipe peer_table_take_overdue(struct peer_table *peer_table, int64_t now, int64_t *next);

/* The three steps of a connection to the nng socket. False means that it must be closed. */
bool peer_table_allow_dial(struct peer_table *peer_table, const struct ucred *process);
bool peer_table_add_pipe(struct peer_table *peer_table, const struct ucred *process, nng_pipe pipe,
                         int64_t deadline);
bool peer_table_bind(struct peer_table *peer_table, nng_pipe pipe, uint64_t token);

/* These return the peer that has bound the pipe, or NULL. */
struct peer *peer_table_find(struct peer_table *peer_table, nng_pipe pipe);
struct peer *peer_table_remove_pipe(struct peer_table *peer_table, nng_pipe pipe);
