/* Adds ONNX Runtime's providers to a session's options. For CUDA's, the GPU's context must be current. */
#pragma once

#include "broker/backends/onnx/options.h"
#include "shared/util/ort_loader.h"

/* Where a model's sessions run, and within what. */
struct onnx_target {
    enum onnx_provider provider;
    int ordinal;
    size_t memory_limit; /* of each session's arena */
};

/*
 * Without a `stream` the runtime makes its own. IMUX_UNSUPPORTED means that the runtime has no such provider
 * that works here, and IMUX_INVALID_ARGUMENT that it refuses the user's options.
 */
imux_status onnx_provider_append(OrtSessionOptions *session, const struct onnx_target *target,
                                 const struct onnx_options *options, void *stream, imux_error *error);

/* Adds the provider that the options name, which takes and gives host tensors. */
imux_status onnx_provider_append_named(OrtSessionOptions *session, const struct onnx_options *options,
                                       imux_error *error);
