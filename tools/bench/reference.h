/* The outputs of the in-process call, which every other call must give too. */
#pragma once

#include <sys/types.h>

#include "tools/bench/caller.h"

struct kept_output {
    bool known; /* the model writes it, and writes the same each time */
    off_t offset;
    size_t size;
};

/* All zeros knows no outputs. */
struct reference {
    int file; /* holds their bytes, and lasts until the program ends */
    struct kept_output outputs[MAX_TURNS][IMUX_MAX_TENSORS]; /* of each turn */
};

imux_status reference_create(struct reference *reference, imux_error *error);

/* Calls the model in this process, for `duration` or twice with each workload, whichever takes longer. */
imux_status reference_fill(struct reference *reference, const struct setting *setting, int64_t duration,
                           imux_error *error);

/* Fails on a difference beyond rounding, and sets `*rounded` on one within it. */
imux_status reference_compare(const struct reference *reference, const imux_signature *signature, size_t turn,
                              const imux_tensor *outputs, bool *rounded, imux_error *error);
