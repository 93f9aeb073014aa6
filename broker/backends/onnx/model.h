/* A model that ONNX Runtime has loaded, and where it runs. */
#pragma once

#include <stdatomic.h>

#include "broker/backends/onnx/provider.h"
#include "broker/backends/onnx/signature.h"

struct onnx_model {
    struct onnx_options options;
    struct onnx_target target;
    OrtSession *session;               /* on the CPU, where all instances share it */
    OrtSession *single_thread_session; /* a second session, with one thread, or NULL */
    OrtMemoryInfo *memory;             /* of the tensors that it is given */
    struct onnx_signature signature;
    imux_placement placement;
    imux_error why_cpu;
    atomic_bool shapes_unreliable; /* it has produced another shape than it declares */
};

imux_status onnx_model_load(const imux_model_config *config, void **loaded, imux_error *error);
void onnx_model_describe(void *loaded, imux_signature *signature);
void onnx_model_locate(void *loaded, imux_placement *placement);
void onnx_model_unload(void *loaded);
