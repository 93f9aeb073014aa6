/*
 * Finds out by experiment whether a model's rows influence each other, and whether padding changes its
 * results. It can disprove either, and prove neither.
 */
#pragma once

#include "broker/executor/loaded_model.h"

/*
 * Turns off the batching, or just the padding, that fails, and logs why. It fails itself only for a mistake
 * in the config or a fatal error.
 */
imux_status probe_model(struct loaded_model *model, imux_error *error);
