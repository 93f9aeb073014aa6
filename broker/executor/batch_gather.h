/* Joins the inputs of a batch's members in an instance's staging area, and pads them. */
#pragma once

#include "broker/executor/instance.h"

/* Fills in the instance's `merged_inputs`. */
imux_status batch_gather(struct instance *instance, struct work *const *members, size_t count,
                         imux_error *error);
