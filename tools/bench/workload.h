/* The inputs of a request that a measurement repeats. */
#pragma once

#include <jansson.h>

#include "tools/bench/options.h"

struct workload {
    imux_tensor inputs[IMUX_MAX_TENSORS];            /* `data` is NULL, or a file's values on the host */
    const imux_tensor_spec *specs[IMUX_MAX_TENSORS]; /* of each; they and the names are the signature's */
    size_t input_count;
    size_t size; /* of all inputs */
};

/*
 * Starts from the shapes that the options name. A `length` sets the last dynamic dimension, and a `size` then
 * scales the first until the inputs hold so many bytes. Either may be 0.
 */
imux_status workload_init(struct workload *workload, const imux_signature *signature,
                          const struct options *options, int64_t length, size_t size, imux_error *error);

/* A new JSON array. */
json_t *workload_shape(const imux_tensor *input);

/* Writes an input's values into host memory. Made-up ones are floats between 0 and 1, and integer ones. */
void workload_fill(const imux_tensor *input, void *data);
