/*
 * Unloads models that are idle, or whose memory something else needs, the least recently used first. A
 * version is marked as draining, and unloaded once its requests have ended. Only the loader calls these,
 * unless it says otherwise.
 */
#pragma once

#include "broker/models/registry.h"

/* Unloads one model, or answers a request for room. With the lock held, which it releases meanwhile. */
bool eviction_step(struct registry *registry, int64_t now);

/* When the next model will have been idle for too long, at the earliest. With the lock held. */
int64_t eviction_next_due(const struct registry *registry, int64_t now);

/* Picks a model to go, busy or not, and returns its version or NULL. With the lock held, like the next. */
struct model_version *eviction_start_draining(const struct registry *registry);
bool eviction_is_draining(const struct registry *registry);

/*
 * Evicts idle models for a version that has its files, and fails if even those would not fit then. `current`
 * is the version that it will replace, or NULL.
 */
imux_status eviction_make_room_to_load(struct registry *registry, const struct model_version *version,
                                       const struct model_version *current, imux_error *error);

/* If evicting idle models is not enough for that, this starts to drain a busy one, and returns true. */
bool eviction_drain_to_load(struct registry *registry, const struct model_version *version,
                            const struct model_version *current);

/* The budget's room maker, for any thread. */
void eviction_find_room(void *registry, size_t bytes);
