/* The body of an inference request. Parsing touches nothing but its arguments and the heap. */
#pragma once

#include <jansson.h>

#include "tools/gateway/protocol/bytes.h"

/* Where an input's elements are. */
struct source {
    struct span array; /* in the JSON; empty for binary data */
    size_t offset;     /* in the binary data */
};

/* Starts zeroed. Its names are its own, but it points into the JSON for the elements. */
struct request {
    json_t *root;
    const char *id; /* may be NULL */
    uint64_t timeout_us, priority;
    imux_tensor *inputs; /* each with its size, and no data yet */
    struct source *sources;
    size_t input_count;
    size_t binary_size; /* of all inputs */
    bool has_arrays;
    const char **outputs; /* none means all */
    size_t output_count;
    bool is_binary[IMUX_MAX_TENSORS]; /* for each output */
};

/* Call request_free whether or not these succeed. */
imux_status request_parse(struct span json, struct request *request, imux_error *error);

/* For a body that is nothing but a model's only input. The signature must outlive the request. */
imux_status request_for_bare_body(const imux_signature *signature, size_t size, struct request *request,
                                  imux_error *error);

imux_status request_copy(const struct request *from, struct request *to, imux_error *error);

imux_status request_check_binary_size(const struct request *request, size_t size, imux_error *error);

/* Fills each input's `data`, once it has some, from the JSON and the binary data that followed it. */
imux_status request_fill(const struct request *request, struct span binary, imux_error *error);

/* Leaves it zeroed. */
void request_free(struct request *request);
