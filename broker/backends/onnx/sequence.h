/*
 * Sequences of tensors, which cross the broker as two tensors. One has the elements of all the members, in
 * one dimension. The other has a row for each member with its shape, which ends with -1 where another has a
 * higher rank.
 */
#pragma once

#include "shared/abi/infermux_backend.h"
#include "shared/util/ort_loader.h"

/* The caller releases `*sequence`. */
imux_status onnx_sequence_create(const imux_tensor *elements, const imux_tensor *shapes, OrtValue **sequence,
                                 imux_error *error);

/* These allocate and fill the batch's output `index`. */
imux_status onnx_sequence_copy_elements(const OrtValue *sequence, imux_dtype dtype, uint32_t index,
                                        const imux_batch *batch, imux_error *error);
imux_status onnx_sequence_copy_shapes(const OrtValue *sequence, imux_dtype dtype, uint32_t index,
                                      const imux_batch *batch, imux_error *error);
