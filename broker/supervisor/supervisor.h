/*
 * The process that users start. It holds the socket's lock and the status page, forks a broker, and forks
 * another when that one crashes or hangs. It has one thread, and touches neither CUDA nor nng.
 */
#pragma once

#include "broker/supervisor/restart_state.h"

/*
 * Returns in each broker, with `*is_broker` set, and at last in the supervisor: with IMUX_OK after an orderly
 * stop. A failure has an empty message if the broker has logged it.
 */
imux_status supervisor_run(const struct config *config, struct restart_state *restart_state, bool *is_broker,
                           imux_error *error);
