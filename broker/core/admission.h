/*
 * Takes each client's numbered records exactly once and in order, whichever lane brings them. A malformed
 * record ends its client.
 */
#pragma once

#include "broker/core/core.h"

/* Takes a record that came over nng, and those in the ring before and after it. */
void admission_receive(struct core *core, struct client *client, const void *record, size_t size,
                       int64_t now);

/* Takes what is in the client's ring. Returns whether there was a record. */
bool admission_read_ring(struct core *core, struct client *client, int64_t now);
