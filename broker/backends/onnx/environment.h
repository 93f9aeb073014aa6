/* What all of ONNX Runtime's sessions share: one pool of threads, and the broker's heap as their allocator.
 */
#pragma once

#include "shared/util/ort_loader.h"

/* Loads the runtime too. Only the loader calls it, and may repeat it. */
imux_status onnx_environment_open(imux_error *error);

/* False with an older runtime, whose sessions each need a pool of their own. */
bool onnx_environment_has_pool(void);

/*
 * Around a call into the runtime that the memory budget may end. The second returns `status`, unless the call
 * failed for that reason: then it replaces the runtime's message with the budget's.
 */
void onnx_environment_enter(void);
imux_status onnx_environment_leave(imux_status status, imux_error *error);
