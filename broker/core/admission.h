/*
 * Takes each client's numbered records exactly once and in order, whichever lane brings them, and manages the
 * flag that opens the ring. A malformed record ends its client. Part of the core: call it under the lock.
 */
#pragma once

#include "broker/core/core.h"

/* A submission or release that came over nng. */
void admission_receive(struct core *core, struct client *client, const void *record, size_t size,
                       int64_t now);

/* Visits every watched ring, and stops watching the clients that have gone quiet. */
void admission_drain(struct core *core, int64_t now);

/* Notes that a client is active, and watches its ring if its next request is likely to come soon. */
void admission_watch(struct core *core, struct client *client, int64_t now);

/* Drops every flag, and looks at each ring once more. */
void admission_stop_watching(struct core *core, int64_t now);

/* For a caller that comes again at once: it may look only at the ring that was last in use. */
void admission_glance(struct core *core, int64_t now);
