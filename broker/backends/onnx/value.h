/* Copies between our tensors and the values that ONNX Runtime allocates itself. */
#pragma once

#include "broker/backends/onnx/signature.h"
#include "shared/abi/infermux_backend.h"

/* The runtime's strings are C++ objects, so it cannot read ours in place. The caller releases `*value`. */
imux_status onnx_value_from_strings(const imux_tensor *tensor, OrtValue **value, imux_error *error);

/* Fills in the rank, the shape and the size of a tensor whose `dtype` is set. */
imux_status onnx_value_measure(const OrtValue *value, imux_tensor *tensor, imux_error *error);

/* Writes the elements of a value that has been measured, and is on the host, to the tensor's `data`. */
imux_status onnx_value_read(OrtValue *value, const imux_tensor *tensor, imux_error *error);

bool onnx_value_has_shape(const OrtValue *value, const imux_tensor *expected);

/* Allocates the batch's output `index`, which is in `memory`, and fills it from a tensor or from maps. */
imux_status onnx_value_copy_out(const struct onnx_signature *signature, uint32_t index, OrtValue *value,
                                imux_memory memory, const imux_batch *batch, imux_error *error);
