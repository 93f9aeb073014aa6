/* The loader's loop: admins' changes, loads on demand, and evictions. */
#pragma once

#include "broker/models/registry.h"

/* One of each kind of work, so that none can starve the others. With the lock held. False if there was none.
 */
bool loader_step(struct registry *registry, int64_t now);

/*
 * Makes the caller the loader, until nothing is ready and `is_done`, which it calls under the lock, or until
 * the deadline. Returns `is_done`'s answer.
 */
bool loader_serve(struct registry *registry, bool (*is_done)(const struct core *core), int64_t deadline);
