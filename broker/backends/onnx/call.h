/* The arguments of one run of a session. */
#pragma once

#include "shared/util/ort_loader.h"

/* An output that is not `in_place` is allocated by the runtime, and the caller of the run releases it. */
struct onnx_call {
    size_t input_count, output_count;
    bool any_in_place;
    const char *input_names[IMUX_MAX_INPUTS];
    const OrtValue *inputs[IMUX_MAX_INPUTS];
    const char *output_names[IMUX_MAX_TENSORS];
    OrtValue *outputs[IMUX_MAX_TENSORS];
    bool in_place[IMUX_MAX_TENSORS];
};
