/* The broker's one raw REP socket. It always has a receive outstanding, and is what wakes an idle broker. */
#pragma once

#include "broker/admin/admin.h"
#include "broker/transport/control.h"
#include "broker/transport/understudy.h"

struct nng_lane {
    struct engine *engine;
    struct peer_table *peers;
    const struct admin *admin;
    nng_socket socket;
    nng_aio *receive;
    struct understudy understudy;
};

/* Call nng_lane_stop whatever it returns. `peers` is the control thread's. */
imux_status nng_lane_start(struct nng_lane *lane, const struct endpoint *endpoint, struct engine *engine,
                           struct peer_table *peers, const struct admin *admin, imux_error *error);

/* Returns once no callback runs any more. */
void nng_lane_stop(struct nng_lane *lane);
