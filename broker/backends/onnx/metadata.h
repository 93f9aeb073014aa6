/* The key-value pairs that an ONNX file carries, such as a classifier's labels. */
#pragma once

#include "shared/abi/infermux_backend.h"
#include "shared/util/ort_loader.h"

struct onnx_metadata {
    imux_option *pairs; /* sorted by key */
    size_t count;
};

/* Starts zeroed. Call onnx_metadata_destroy whatever it returns. */
imux_status onnx_metadata_read(struct onnx_metadata *metadata, const OrtSession *session, imux_error *error);

void onnx_metadata_destroy(struct onnx_metadata *metadata);
