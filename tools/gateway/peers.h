/* The callers' connections, and how far each has fallen behind. Only the loop's thread uses them. */
#pragma once

#include <microhttpd.h>

#include "shared/util/list.h"

enum phase {
    PHASE_IDLE,
    PHASE_RECEIVING,
    PHASE_WORKING, /* it waits for us */
    PHASE_SENDING,
    PHASE_REFUSED, /* it has its last answer, and what it still sends is dropped */
    PHASE_CLOSED,
};

struct peer {
    struct list link;
    struct MHD_Connection *connection;
    int socket;
    struct exchange *exchange; /* NULL between requests */
    enum phase phase;
    uint64_t received, moved; /* bytes of bodies, and those in both directions at the last check */
    int64_t entered, last_check;
    int64_t stall, lag; /* in this phase: time lost against MIN_RATE, and against FAST_RATE */
};

/* NULL if memory has run out. Past the limit, the connection that has stalled longest is dropped. */
struct peer *peer_open(struct MHD_Connection *connection);
void peer_free(struct peer *peer);

struct peer *peer_of(struct MHD_Connection *connection);

void peer_enter(struct peer *peer, enum phase phase);

/* Answers in the middle of a request, which libmicrohttpd cannot, and closes soon after. */
void peer_refuse(struct peer *peer, unsigned status, const char *message);

/* Ends those that have stalled or hung up, and those that lag while they hold memory that others need. */
void peers_tick(int64_t now, bool outputs_are_scarce);

/* From now on no connection is kept for another request. */
void peers_drain(void);
bool peers_are_draining(void);

size_t peers_count(void);
bool peers_are_idle(void);
