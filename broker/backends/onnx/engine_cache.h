/* Where TensorRT keeps the engines that it has built for a model. */
#pragma once

#include <limits.h>

#include "broker/backends/built_in.h"

/* Makes the folder, under the user's cache folder, for the file at `model_path` as it is now. */
imux_status onnx_engine_cache_make(const struct built_in_config *model, char folder[PATH_MAX],
                                   imux_error *error);
