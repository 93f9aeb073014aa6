/* An ONNX model's inputs and outputs, and what its inputs tell of its outputs' shapes. */
#pragma once

#include "broker/backends/onnx/type.h"

/* Where a dynamic dimension of an output gets its length. */
struct onnx_dimension_source {
    uint16_t input, dimension;
};

/*
 * A sequence is served as two tensors in a row. Maps become a table of their values, and "NAME.keys", which
 * names the columns. Tensors become all of their elements, and "NAME.shapes": see sequence.h.
 */
enum onnx_form { ONNX_TENSOR, ONNX_MAP_VALUES, ONNX_MAP_KEYS, ONNX_SEQUENCE_ELEMENTS, ONNX_SEQUENCE_SHAPES };

struct onnx_output_rule {
    enum onnx_form form;
    const char *value_name; /* what to ask the runtime for */
    bool predictable;
    struct onnx_dimension_source sources[IMUX_MAX_RANK];
};

struct onnx_signature {
    imux_tensor_spec *inputs, *outputs;
    size_t input_count, output_count;
    enum onnx_form *input_forms;
    struct onnx_output_rule *rules;
    size_t omitted_count;
    imux_error first_omission; /* why the first of those outputs is left out */
};

/*
 * Leaves out the outputs that cannot be served, unless that is all of them. Call onnx_signature_destroy
 * whatever it returns.
 */
imux_status onnx_signature_read(struct onnx_signature *signature, const OrtSession *session,
                                imux_error *error);

void onnx_signature_destroy(struct onnx_signature *signature);

/* Whether this output is named like the keys of the one before it. They are the same for every row. */
bool onnx_signature_is_keys(const imux_signature *signature, size_t index);

/* Fills in the output's type, rank and shape, if the model declares enough. It may be lying. */
bool onnx_signature_predict(const struct onnx_signature *signature, size_t index, const imux_tensor *inputs,
                            imux_tensor *output);
