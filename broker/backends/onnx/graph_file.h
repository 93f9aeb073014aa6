/* Reads a model's graph for the proof, provided that it is the one which the runtime has loaded. */
#pragma once

#include <sys/stat.h>

#include "broker/backends/onnx/proof/proof.h"

/* `loaded` is the file's status from before the runtime read it, or NULL if the file never changes. */
struct onnx_graph *onnx_graph_file_read(const char *path, const struct stat *loaded, struct refusal *refusal);

/* Writes the model without the elements of its large tensors. The proof reads none of those, and is then
 * quicker. */
imux_status onnx_graph_file_strip(const char *path, const char *stripped, imux_error *error);
