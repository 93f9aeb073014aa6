/* Loading, reloading and unloading while the broker serves. Only the loader calls it, without the lock. */
#pragma once

#include "broker/admin/commands.h"
#include "broker/models/registry.h"

/* It returns once the version that it replaces has ended its requests and is gone. */
imux_status changes_apply(struct registry *registry, const struct change *change, json_t **answer,
                          imux_error *error);
