/* What a proof assumes about a request, as a straight-line program over its inputs' shapes. */
#pragma once

#include "shared/abi/public_types.h"

enum operation {
    OPERATION_CONSTANT,
    OPERATION_RANK,      /* of the input `left` */
    OPERATION_DIMENSION, /* the size of its axis `right` */
    OPERATION_SCALAR,    /* its only element, which is an int32, an int64 or a bool */
    OPERATION_UNKNOWN,   /* a number that a request does not show, and that no program has */
    /* These combine the results of the steps `left` and `right`. */
    OPERATION_ADD,
    OPERATION_MULTIPLY,
    OPERATION_DIVIDE, /* rounds towards zero */
    OPERATION_LESS,
    OPERATION_EQUAL,
    OPERATION_MAX,
    OPERATION_MIN,
};

enum { MAX_CONDITION_STEPS = 512 };

/* Zeroed, they always hold. */
struct conditions {
    size_t count;
    struct condition_step {
        enum operation operation;
        bool must_hold; /* its result may not be 0 */
        uint16_t left, right;
        int64_t constant;
    } steps[MAX_CONDITION_STEPS];
};

/* False on overflow, and on division by zero. */
bool operation_apply(enum operation operation, int64_t left, int64_t right, int64_t *result);

/* The inputs fit the signature, and the scalars among them are in host memory. */
bool conditions_hold(const struct conditions *conditions, const imux_tensor *inputs);
