/* Decides what is evicted when a load or a request needs more of the budget than is left. */
#pragma once

#include "broker/models/registry.h"

/*
 * For the loader, like the next three. Evicts idle models for a version that has its files, and fails if even
 * those would not fit then. `current` is the version that it will replace, or NULL.
 */
imux_status room_make_for_load(struct registry *registry, const struct model_version *version,
                               const struct model_version *current, imux_error *error);

/* A model may take far more than its files. This evicts others then, and fails if that cannot be enough. */
imux_status room_check_loaded(struct registry *registry, const struct model_version *version,
                              const struct model_version *current, imux_error *error);

/* Whether the load should wait for a busy model to drain. It starts that, unless one is draining already. */
bool room_drain_for_load(struct registry *registry, const struct model_version *version,
                         const struct model_version *current);

/* Whether the load would evict nothing. */
bool room_is_free_for_load(const struct model_version *version, const struct model_version *current);

/* The budget's room maker, for any thread, with the registry. Only the loader may unload a model, so others
 * wait for it. */
void room_make_for_allocation(void *context, size_t bytes);

/* The loader's side of that. With the lock held, which it releases meanwhile. False if nobody waits. */
bool room_step(struct registry *registry);
