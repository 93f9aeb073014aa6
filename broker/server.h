/* The broker's process from start to finish: it wires the parts together, starts them and stops them. */
#pragma once

#include "broker/supervisor/restart_state.h"

/*
 * Serves until it is told to stop. It ends the process itself where a normal return is unsafe: after a fatal
 * error, or when a model or a client will not let go.
 */
imux_status server_run(const struct config *config, struct restart_state *restart_state, imux_error *error);
