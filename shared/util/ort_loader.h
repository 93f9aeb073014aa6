/* ONNX Runtime's C API, loaded on demand: a binary linked to one release of it refuses all others. */
#pragma once

#include <onnxruntime_c_api.h>

#include "shared/util/error.h"

/* Valid once ort_load has succeeded, and until the process exits. The environment needs a further call. */
extern const OrtApi *ort;
extern OrtEnv *ort_environment;
extern const char *ort_version;

/* 24 for 1.24, and 1000 for 2.0. Functions newer than ORT_OLDEST_RELEASE may be missing. */
extern int ort_release;

enum { ORT_OLDEST_RELEASE = 16 };

/* Safe to repeat, from any thread. */
imux_status ort_load(imux_error *error);

/* Once, after ort_load. With `threads`, the sessions can share a pool. */
imux_status ort_open_environment(const OrtThreadingOptions *threads, imux_error *error);

/* Makes one line of a message of the runtime's, without the places in its source. */
void ort_write_error(imux_error *error, imux_status status, const char *message);

/* Translates and frees what a call returned, reporting a failure as `status`. */
imux_status ort_check(OrtStatus *result, imux_status status, imux_error *error);

/* Expects an `error` in scope. */
#define TRY_ORT(call) TRY(ort_check(call, IMUX_EXECUTION_FAILED, error))

/*
 * Chooses the library, NULL being the bundled one, and turns its telemetry off. It sets the environment, so
 * call it before starting threads.
 */
void ort_configure(const char *library);

/* The runtime numbers its element types as ONNX does, but for three. */
imux_dtype ort_to_dtype(ONNXTensorElementDataType type);
ONNXTensorElementDataType ort_from_dtype(imux_dtype dtype);
