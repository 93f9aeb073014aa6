/*
 * A list of weights as a file: an update on its way to the broker, or what the broker has saved. A header is
 * followed by each tensor's wire description and then its bytes, both padded to TENSOR_ALIGNMENT.
 */
#pragma once

#include "shared/abi/public_types.h"

/* Far more than any model has, and few enough to hold in memory whatever a client claims. */
enum { MAX_WEIGHTS = 1 << 20 };

struct weights_header {
    uint32_t wire_version;
    uint32_t count;
    uint64_t version;    /* of saved weights, like the next */
    uint64_t model_hash; /* of the model's file */
    uint64_t reserved;
    char model[IMUX_MAX_NAME + 1]; /* that an update is for */
};

/* It sets the header's `wire_version`. `tensors` are named, valid and in host memory. */
imux_status weights_file_write(int file, struct weights_header header, const imux_tensor *tensors,
                               imux_error *error);

struct weights_file {
    struct weights_header header;
    imux_tensor *tensors; /* valid in themselves, and pointing into the mapping */
    void *mapping;
    size_t size;
};

/* Reads the header alone, which takes no time however large the file is. */
imux_status weights_file_read_header(struct weights_header *header, int file, imux_error *error);

/* The file must never change. On failure `weights` is left zeroed. */
imux_status weights_file_map(struct weights_file *weights, int file, imux_error *error);

/* Accepts a zeroed struct. */
void weights_file_unmap(struct weights_file *weights);
