#include "broker/executor/tensor_rows.h"

#include "shared/util/error.h"
#include "shared/util/tensor.h"

/* Copies the elements within `box` between two tensors, of which one may be longer in any dimension. */
static imux_status copy_box(struct staging *staging, const imux_tensor *to, char *target,
                            const imux_tensor *from, const char *source, const int64_t *box,
                            uint32_t dimension, imux_error *error)
{
    size_t to_stride = dtype_bits(to->dtype) / 8, from_stride = to_stride;
    bool is_dense = true;
    for (uint32_t d = dimension + 1; d < to->rank; d++) {
        to_stride *= (size_t)to->shape[d];
        from_stride *= (size_t)from->shape[d];
        is_dense &= to->shape[d] == from->shape[d];
    }
    if (is_dense)
        return staging_copy(staging, target, to->memory, source, from->memory,
                            (size_t)box[dimension] * to_stride, error);
    for (size_t i = 0; i < (size_t)box[dimension]; i++)
        TRY(copy_box(staging, to, target + i * to_stride, from, source + i * from_stride, box, dimension + 1,
                     error));
    return IMUX_OK;
}

static char *find_row(const imux_tensor *whole, int axis, int64_t row)
{
    size_t offset = (size_t)row * (dtype_bits(whole->dtype) / 8);
    while (++axis < (int)whole->rank)
        offset *= (size_t)whole->shape[axis];
    return (char *)whole->data + offset;
}

imux_status tensor_rows_put(struct staging *staging, const imux_tensor *whole, const imux_tensor *part,
                            int axis, int64_t row, imux_error *error)
{
    return copy_box(staging, whole, find_row(whole, axis, row), part, part->data, part->shape, 0, error);
}

imux_status tensor_rows_get(struct staging *staging, const imux_tensor *whole, const imux_tensor *part,
                            int axis, int64_t row, imux_error *error)
{
    return copy_box(staging, part, part->data, whole, find_row(whole, axis, row), part->shape, 0, error);
}
