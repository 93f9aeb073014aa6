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

struct roster {
    struct list all;
    struct list arriving; /* those that have yet to use their tokens, the oldest first */
    struct list strays;
    struct list by_pipe[PIPE_BUCKETS];
};

void roster_init(struct roster *roster);
void roster_add(struct roster *roster, struct peer *peer);

/* The peer stays in `all` alone. Returns its pipe, if any, for the caller to close outside the lock. */
nng_pipe roster_disconnect(struct roster *roster, struct peer *peer);

/* Likewise returns the pipe of a stray that is overdue, if any. Otherwise `*next` is when one will be. */
nng_pipe roster_take_overdue(struct roster *roster, int64_t now, int64_t *next);

/* The three steps of a connection to the nng socket. False means that it must be closed. */
bool roster_allow_dial(struct roster *roster, const struct ucred *process);
bool roster_add_pipe(struct roster *roster, const struct ucred *process, nng_pipe pipe, int64_t deadline);
bool roster_bind(struct roster *roster, nng_pipe pipe, uint64_t token);

/* These return the peer that has bound the pipe, or NULL. */
struct peer *roster_find(struct roster *roster, nng_pipe pipe);
struct peer *roster_remove_pipe(struct roster *roster, nng_pipe pipe);
