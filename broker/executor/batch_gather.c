#include "broker/executor/batch_gather.h"

#include <string.h>

#include "broker/executor/loaded_model.h"
#include "broker/executor/tensor_rows.h"
#include "shared/util/error.h"
#include "shared/util/tensor.h"

/* One input of all members. */
struct column {
    struct staging *staging;
    struct work *const *members;
    size_t count, index;
    const struct input_layout *layout;
};

static const imux_tensor *part_of(const struct column *column, size_t member)
{
    return &column->members[member]->inputs[column->index];
}

/* Writes one element and doubles it, which works on the device too. */
static imux_status fill(struct staging *staging, const imux_tensor *tensor, const uint64_t *value,
                        imux_error *error)
{
    size_t done = dtype_bits(tensor->dtype) / 8;
    TRY(staging_copy(staging, tensor->data, tensor->memory, value, IMUX_HOST, done, error));
    for (; done < tensor->size; done *= 2)
        TRY(staging_copy(staging, (char *)tensor->data + done, tensor->memory, tensor->data, tensor->memory,
                         MIN(done, tensor->size - done), error));
    return IMUX_OK;
}

/* All are compared with a private copy, so that a client that changes its own cannot change another's result.
 */
static imux_status gather_shared(const struct column *column, imux_tensor *merged, imux_error *error)
{
    char copy[MAX_SHARED_INPUT_BYTES];
    for (size_t m = 0; m < column->count; m++) {
        const imux_tensor *part = part_of(column, m);
        bool is_comparable = part->size == merged->size && part->size <= sizeof copy;
        if (m == 0 && is_comparable)
            memcpy(copy, part->data, part->size);
        else if (!is_comparable || memcmp(copy, part->data, part->size) != 0)
            return error_set(error, IMUX_INVALID_ARGUMENT, "input '%s' differs between its members",
                             merged->name);
    }
    TRY(staging_take(column->staging, merged->name, merged->size, &merged->data, error));
    return staging_copy(column->staging, merged->data, merged->memory, copy, IMUX_HOST, merged->size, error);
}

/* Each part is checked by itself, or a false length in one could take in the next one's bytes. */
static imux_status gather_strings(const struct column *column, const imux_tensor *merged, imux_error *error)
{
    char *next = merged->data;
    for (size_t m = 0; m < column->count; m++) {
        imux_tensor part = *part_of(column, m);
        part.data = memcpy(next, part.data, part.size);
        TRY(tensor_check_strings(&part, error));
        next += part.size;
    }
    return IMUX_OK;
}

static imux_status gather_rows(const struct column *column, imux_tensor *merged, imux_error *error)
{
    struct staging *staging = column->staging;
    int rows = column->layout->row_axis, padded = column->layout->padded_axis;
    for (size_t m = 1; m < column->count; m++) {
        const imux_tensor *part = part_of(column, m);
        merged->shape[rows] += part->shape[rows];
        if (padded != NO_AXIS && padded != rows)
            merged->shape[padded] = MAX(merged->shape[padded], part->shape[padded]);
        merged->size += part->size;
    }
    size_t given_bytes = merged->size;
    if (merged->dtype != IMUX_STRING)
        TRY(tensor_size(merged, &merged->size, error));
    TRY(staging_take(staging, merged->name, merged->size, &merged->data, error));
    if (merged->dtype == IMUX_STRING)
        return gather_strings(column, merged, error);
    if (merged->size > given_bytes)
        TRY(fill(staging, merged, &column->layout->pad_value, error));
    int64_t row = 0;
    for (size_t m = 0; m < column->count; m++) {
        staging->pins = column->members[m]->pins;
        TRY(tensor_rows_put(staging, merged, part_of(column, m), rows, row, error));
        row += part_of(column, m)->shape[rows];
    }
    return IMUX_OK;
}

imux_status batch_gather(struct instance *instance, struct work *const *members, size_t count,
                         imux_error *error)
{
    const struct loaded_model *model = instance->model;
    for (size_t i = 0; i < model->signature.input_count; i++) {
        struct column column = {&instance->staging, members, count, i, &model->batching.layout.inputs[i]};
        imux_tensor *merged = &instance->merged_inputs[i];
        *merged = *part_of(&column, 0);
        merged->memory = instance->staging.memory;
        if (merged->name)
            TRY((column.layout->row_axis == NO_AXIS ? gather_shared : gather_rows)(&column, merged, error));
    }
    return IMUX_OK;
}
