/* What infermux.export says of a model. The compiled code checks no shape, so all of it is enforced here. */
#pragma once

#include "broker/backends/json_specs.h"

/* It points into the description. */
struct aoti_signature {
    const char *torch_version;
    imux_memory memory;
    int threads;
    uint32_t max_batch; /* 0 unless it was exported with batched=True */
    struct json_specs inputs, outputs, weights;
    json_t *ranges;
};

/* `signature` starts zeroed. Call aoti_signature_destroy whatever it returns. */
imux_status aoti_signature_read(struct aoti_signature *signature, json_t *description, imux_error *error);
void aoti_signature_destroy(struct aoti_signature *signature);

/* Checks that dynamic dimensions are within their ranges, and that those of one name agree. */
imux_status aoti_signature_check(const struct aoti_signature *signature, const imux_tensor *inputs,
                                 imux_error *error);

/* Reads a list that has a number for each of a tensor's dimensions, such as "example" or "strides". */
void aoti_specs_read_numbers(const struct json_specs *list, size_t index, const char *key, int64_t *numbers);
