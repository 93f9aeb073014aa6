/* The errand that replaces a model's weights between two batches. */
#pragma once

#include "broker/engine/engine.h"

/* `file` is a sealed weights_file. Called by the loader, without the lock. */
imux_status updating_carry_out(struct engine *engine, const struct client *asker, int file, uint64_t *version,
                               imux_error *error);
