/* Runs a session on the GPU, and explains its failures. The GPU's context must be current. */
#pragma once

#include "broker/backends/onnx/call.h"
#include "broker/backends/onnx/provider.h"

/* A session is tied to one stream, so each instance has its own, with its own copy of the weights. */
struct onnx_gpu_session {
    const struct onnx_target *target;
    const OrtMemoryInfo *memory;
    void *stream;
    OrtSession *session;
    OrtIoBinding *binding;
};

imux_status onnx_gpu_choose_target(struct onnx_target *target, const struct onnx_options *options,
                                   imux_error *error);

/*
 * Returns with the work queued. What the runtime allocates stays in the binding until the next run, so a copy
 * from it may still be queued when the caller releases it.
 */
imux_status onnx_gpu_run(const struct onnx_gpu_session *gpu, const OrtRunOptions *options,
                         struct onnx_call *call, imux_error *error);

/* Like ort_check, but a lack of device memory and a sticky error are reported as such. */
imux_status onnx_gpu_check(OrtStatus *result, imux_status status, const struct onnx_target *target,
                           void *stream, imux_error *error);
