/* Why ONNX Runtime would not load a model, and what to do about it, within the length of one message. */
#pragma once

#include "shared/util/ort_loader.h"

/* Like ort_check, for what CreateSession returned for the file at `path`. */
imux_status onnx_load_error_check(OrtStatus *result, const char *path, const char *source, imux_error *error);
