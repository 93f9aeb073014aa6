/* Reads a model's graph for the proof, provided that it is the one which the runtime has loaded. */
#pragma once

#include <sys/stat.h>

#include "broker/backends/onnx/proof/proof.h"

/* `loaded` is the file's status from before the runtime read it. NULL, with the reason, if that fails. */
struct onnx_graph *onnx_graph_file_read(const char *path, const struct stat *loaded, struct refusal *refusal);
