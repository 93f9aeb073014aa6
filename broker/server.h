/* The serving process from start to finish. */
#pragma once

#include "broker/config/config.h"
#include "broker/core/quarantine.h"
#include "broker/models/journal.h"
#include "broker/transport/endpoint.h"

/* What passes from one broker to the next. */
struct restart_state {
    struct endpoint endpoint;
    struct journal *journal;
    struct crash_history crash_history;
};

/*
 * Serves until SIGTERM or SIGINT. It ends the process itself where a normal return is unsafe: after a fatal
 * error, or when a model or a client will not let go.
 */
imux_status server_run(const struct config *config, struct restart_state *restart_state, imux_error *error);
