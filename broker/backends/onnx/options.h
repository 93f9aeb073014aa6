/* A model's `options`, as the ONNX Runtime back end reads them. */
#pragma once

#include "shared/abi/infermux_backend.h"

/* Keys with one of these prefixes go to the runtime, without it. */
#define ONNX_SESSION_PREFIX "session/"
#define ONNX_RUN_PREFIX "run/"
#define ONNX_PROVIDER_PREFIX "provider/"
#define ONNX_CUDA_PREFIX "cuda/"
#define ONNX_TENSORRT_PREFIX "tensorrt/"

enum onnx_provider { PROVIDER_CPU, PROVIDER_CUDA, PROVIDER_TENSORRT };

enum onnx_optimization { OPTIMIZATION_ALL, OPTIMIZATION_EXTENDED, OPTIMIZATION_BASIC, OPTIMIZATION_NONE };

struct onnx_options {
    const imux_model_config *config;
    /* Each is 0 unless it was given. */
    int64_t threads;
    int64_t gpu_memory_limit;
    enum onnx_provider provider;
    const char *named_provider; /* any other than those of the enum */
    enum onnx_optimization optimization;
    const char *custom_operators; /* paths of libraries, between colons */
    bool flushes_denormals;
    bool configures_threads; /* in a way that the shared pool would ignore */
};

imux_status onnx_options_read(struct onnx_options *options, const imux_model_config *config,
                              imux_error *error);

/* Finds the first option with that prefix from `*position` on, and moves past it. Start at 0. */
bool onnx_options_next(const struct onnx_options *options, const char *prefix, size_t *position,
                       imux_option *option);

const char *onnx_provider_name(enum onnx_provider provider);
