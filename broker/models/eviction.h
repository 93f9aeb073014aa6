/*
 * Unloads models that are idle, or whose memory something else needs, the least recently used first. A busy
 * version is marked as draining, and unloaded once its requests have ended. All of these need the lock. Those
 * that unload are for the loader, and release it meanwhile.
 */
#pragma once

#include "broker/models/registry.h"

/* Unloads a model that has drained, or been idle for too long. False if there is none. */
bool eviction_step(struct registry *registry, int64_t now);

/* When the next model will have been idle for too long, at the earliest. */
int64_t eviction_next_due(const struct registry *registry, int64_t now);

/* Unloads a model that has no work. False if there is none that may go. */
bool eviction_unload_one(struct registry *registry);

/* Picks a model to go, busy or not, and returns its version or NULL. */
struct model_version *eviction_start_draining(const struct registry *registry);
bool eviction_is_draining(const struct registry *registry);

/* What unloading every model that may go would free. */
size_t eviction_freeable_bytes(const struct registry *registry, bool may_be_busy);
