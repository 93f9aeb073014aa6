/*
 * Turns away connections to the nng socket that no welcome has invited. nng would give each ten seconds to
 * greet, however many there are, and tells us of none until it has. So this defines accept, which it calls.
 */
#pragma once

#include "broker/transport/peer_table.h"

/* Call it before nng listens at `path`. A process has one doorman, and the arguments outlast nng. */
void doorman_post(const char *path, struct engine *engine, struct peer_table *peer_table);
