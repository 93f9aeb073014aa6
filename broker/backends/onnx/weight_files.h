/*
 * The external weights of a model that the cache has no copy of. The runtime would map the user's files, and
 * then serve whatever is written to them later. It copies weights that it is given in memory.
 */
#pragma once

#include "shared/util/dynamic_array.h"
#include "shared/util/ort_loader.h"

/* Starts zeroed. */
struct onnx_weight_files {
    size_t count;
    struct dynamic_array names, contents, sizes;
};

/* Files that cannot be found are left for the runtime to explain. */
imux_status onnx_weight_files_lend(struct onnx_weight_files *files, const char *model,
                                   OrtSessionOptions *settings, imux_error *error);

/* Once the session has been made. */
void onnx_weight_files_release(struct onnx_weight_files *files);
