#include "broker/backends/conditions.h"

#include <string.h>

#include "shared/util/util.h"

bool operation_apply(enum operation operation, int64_t left, int64_t right, int64_t *result)
{
    switch (operation) {
    case OPERATION_ADD:
        return !__builtin_add_overflow(left, right, result);
    case OPERATION_MULTIPLY:
        return !__builtin_mul_overflow(left, right, result);
    case OPERATION_DIVIDE:
        if (right == 0 || (left == INT64_MIN && right == -1))
            return false;
        *result = left / right;
        return true;
    case OPERATION_LESS:
        *result = left < right;
        return true;
    case OPERATION_EQUAL:
        *result = left == right;
        return true;
    case OPERATION_MAX:
        *result = MAX(left, right);
        return true;
    case OPERATION_MIN:
        *result = MIN(left, right);
        return true;
    default:
        return false;
    }
}

/* A client's tensor need not be aligned. */
static int64_t read_scalar(const imux_tensor *input)
{
    int64_t wide;
    int32_t narrow;
    if (input->dtype == IMUX_BOOL)
        return *(const uint8_t *)input->data != 0;
    if (input->dtype == IMUX_INT32)
        return *(int32_t *)memcpy(&narrow, input->data, sizeof narrow);
    return *(int64_t *)memcpy(&wide, input->data, sizeof wide);
}

bool conditions_hold(const struct conditions *conditions, const imux_tensor *inputs)
{
    int64_t results[MAX_CONDITION_STEPS];
    for (size_t i = 0; i < conditions->count; i++) {
        const struct condition_step *step = &conditions->steps[i];
        if (step->operation == OPERATION_CONSTANT)
            results[i] = step->constant;
        else if (step->operation == OPERATION_RANK)
            results[i] = inputs[step->left].rank;
        else if (step->operation == OPERATION_DIMENSION)
            results[i] = inputs[step->left].shape[step->right];
        else if (step->operation == OPERATION_SCALAR)
            results[i] = read_scalar(&inputs[step->left]);
        /* NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): a step names only earlier ones. */
        else if (!operation_apply(step->operation, results[step->left], results[step->right], &results[i]))
            return false;
        if (step->must_hold && results[i] == 0)
            return false;
    }
    return true;
}
