/* The nng socket. It brings the calls, and the records of clients whose rings nobody polls. */
#pragma once

#include <nng/nng.h>

#include "broker/admin/admin.h"
#include "broker/transport/endpoint.h"
#include "broker/transport/peer_table.h"

/* The caller sets the first group of fields, and zeroes the rest. */
struct nng_lane {
    struct engine *engine;
    struct worker_pool *workers;
    struct peer_table *peers;
    const struct admin *admin;

    nng_stream_listener *listener;
    nng_aio *accept;
    bool is_pausing; /* `accept` is sleeping */
};

/* Listens, or listens anew if the socket's file has been removed. Call nng_lane_stop whatever it returns. */
imux_status nng_lane_listen(struct nng_lane *lane, struct endpoint *endpoint, imux_error *error);

/* Every peer is gone, and every change of models has been answered. Returns once no callback runs any more.
 */
void nng_lane_stop(struct nng_lane *lane);
