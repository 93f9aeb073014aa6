/* Python models. Each instance is a runner, in the model's own interpreter: see infermux/_runner.py. */
#pragma once

#include "shared/abi/infermux_backend.h"

extern const imux_backend python_backend;

/* Whether the model has a method update_weights, which takes any names. */
bool python_model_takes_weights(const void *model);

/* The proportional set size of its processes. */
size_t python_model_memory(const void *loaded);
