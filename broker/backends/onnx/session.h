/* Opens ONNX Runtime's sessions, and asks them where their nodes run. */
#pragma once

#include "broker/backends/onnx/provider.h"

/* Fails as onnx_provider_append does; also with IMUX_UNSUPPORTED if the provider cannot load the model. */
imux_status onnx_session_open(const struct onnx_target *target, const struct onnx_options *options,
                              void *stream, OrtSession **session, imux_error *error);

/* The two steps of that on the CPU. The caller releases `*settings`, whatever the first returns. */
imux_status onnx_session_configure(const struct onnx_target *target, const struct onnx_options *options,
                                   OrtSessionOptions **settings, imux_error *error);
imux_status onnx_session_create(const OrtSessionOptions *settings, const struct onnx_options *options,
                                const char *path, OrtSession **session, imux_error *error);

/* For a session on the GPU. Counts nothing in a runtime that cannot tell. */
imux_status onnx_session_count_nodes(const OrtSession *session, imux_placement *placement, imux_error *error);

/* The caller releases `*run`, whatever it returns. */
imux_status onnx_session_run_options(const struct onnx_target *target, const struct onnx_options *options,
                                     OrtRunOptions **run, imux_error *error);

int onnx_session_threads(const struct onnx_target *target, const struct onnx_options *options);
