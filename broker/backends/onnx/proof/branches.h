/* The rule for If. Its condition is shared, so a batch takes the branch that each of its members would. */
#pragma once

#include "broker/backends/onnx/proof/node.h"

/* 0 or 1. */
const struct term *branches_condition(struct analysis *analysis, const struct node *node);

/* One output, from those of the two branches. One that is never taken gives NULL. */
const struct value *branches_join(struct analysis *analysis, const struct term *condition,
                                  const struct value *then, const struct value *otherwise);
