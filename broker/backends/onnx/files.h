/* The files that an ONNX model needs besides its own: external weights, and libraries of custom operators. */
#pragma once

#include <limits.h>

#include "shared/abi/public_types.h"

/* `source` is where the user has the file, and `name` where a copy of the model has it, from that copy's
 * folder. */
typedef imux_status onnx_file_visitor(void *context, const char *source, const char *name, imux_error *error);

/* A file may be visited more than once. It fails for one that is missing or outside the model's folder. */
imux_status onnx_files_visit_weights(const char *source, onnx_file_visitor *visit, void *context,
                                     imux_error *error);

/* `list` is the option custom_operators, or NULL. */
imux_status onnx_files_visit_libraries(const char *list, const char *source, onnx_file_visitor *visit,
                                       void *context, imux_error *error);

/* `name` as seen from the folder of `file`. */
imux_status onnx_files_resolve(char path[PATH_MAX], const char *file, const char *name, imux_error *error);
