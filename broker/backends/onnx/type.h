/* Turns ONNX Runtime's description of one input or output into ours. Names in a spec are allocated. */
#pragma once

#include "shared/util/ort_loader.h"

imux_status onnx_copy_text(const char *text, const char **copy, imux_error *error);

/* Reads a tensor's rank and shape; `shape` has room for IMUX_MAX_RANK. */
imux_status onnx_read_shape(const OrtTensorTypeAndShapeInfo *info, uint32_t *rank, int64_t *shape,
                            imux_error *error);

/* A tensor or a sequence of tensors, either of which may be optional. For a sequence, `spec` is of its
 * elements. */
imux_status onnx_type_read_input(const OrtTypeInfo *type, imux_tensor_spec *spec, bool *is_sequence,
                                 imux_error *error);

/*
 * A tensor, a sequence of tensors, or a sequence of maps, which is what scikit-learn's classifiers export.
 * That becomes a table with a row for each map, and `*key_type` is set; otherwise it is 0.
 */
imux_status onnx_type_read_output(const OrtTypeInfo *type, imux_tensor_spec *spec, bool *is_sequence,
                                  imux_dtype *key_type, imux_error *error);
