/* Checks a batch's outputs, and gives each member its own part of them. */
#pragma once

#include "broker/executor/instance.h"

/* After the batch's run, moves its outputs to the instance's `merged_outputs`, if they have the right shapes.
 */
imux_status batch_scatter_begin(struct instance *instance, const struct work *merged,
                                struct work *const *members, size_t count, imux_error *error);

/* The members take turns in their order, and `*row`, which starts as 0, moves past each. */
imux_status batch_scatter(struct instance *instance, const struct work *merged, const struct work *member,
                          int64_t *row, imux_error *error);
