/* Finds lengths and values that a model accepts, where the config gives the probe none. */
#pragma once

#include "broker/executor/probe/data.h"

/* Runs `request` on the model's first instance, and leaves what works in `data`. */
imux_status probe_search(struct probe_data *data, struct synthetic_request *request, imux_error *error);
