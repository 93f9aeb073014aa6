/* The loader's loop: admins' changes, loads on demand, and evictions. */
#pragma once

#include "broker/models/registry.h"

/* One of each kind of work, so that none can starve the others. With the lock held. False if there was none.
 */
bool loader_step(struct registry *registry, int64_t now);

/* Makes the caller the loader, until the broker begins to stop. */
void loader_serve(struct registry *registry);

/* Goes on until no request and no task is left. False if requests are still there at the deadline. */
bool loader_drain(struct registry *registry, int64_t deadline);
