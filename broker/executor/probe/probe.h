/*
 * Tries made-up inputs on a model that is batched on its author's word, or padded. It can show that rows
 * influence each other, or that padding changes a result, and so veto either. It proves nothing.
 */
#pragma once

#include "broker/executor/loaded_model.h"

/* The model has the weights that it will serve. It fails only for a mistake in the config or a fatal error.
 */
imux_status probe_model(struct loaded_model *model, imux_error *error);

/* Repeats that now and then, while the model is idle. It fails only for a fatal error. */
imux_status probe_after_update(struct loaded_model *model, imux_error *error);
