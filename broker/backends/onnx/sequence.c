#include "broker/backends/onnx/sequence.h"

#include <stdlib.h>
#include <string.h>

#include "broker/backends/batch_output.h"
#include "broker/backends/onnx/value.h"
#include "shared/util/string_tensor.h"
#include "shared/util/tensor.h"
#include "shared/util/util.h"

enum { NO_DIMENSION = -1 };

/* Each member costs the runtime a few hundred bytes that the budget does not see, however few its elements.
 */
enum { MAX_MEMBERS = 1 << 20 };

/* Takes a member from the front of `rest`. */
static imux_status take_member(imux_tensor *rest, const int64_t *row, size_t columns, imux_tensor *member,
                               imux_error *error)
{
    size_t count;
    *member = (imux_tensor){.dtype = rest->dtype, .data = rest->data};
    for (; member->rank < columns && row[member->rank] != NO_DIMENSION; member->rank++)
        member->shape[member->rank] = row[member->rank];
    for (size_t column = member->rank; column < columns; column++)
        if (row[column] != NO_DIMENSION)
            return error_set(error, IMUX_INVALID_ARGUMENT,
                             "its shapes have a size after a -1, which ends a shape");
    TRY(tensor_count(member, &count, error));
    if (count > (size_t)rest->shape[0])
        return error_set(error, IMUX_INVALID_ARGUMENT, "its shapes need more elements than it has");
    struct strings strings = {rest->data, rest->size};
    for (size_t i = 0; rest->dtype == IMUX_STRING && i < count; i++)
        strings_next(&strings, &(const char *){NULL}, &(uint32_t){0});
    member->size =
        rest->dtype == IMUX_STRING ? rest->size - strings.left : count * (dtype_bits(rest->dtype) / 8);
    rest->shape[0] -= (int64_t)count;
    rest->data = (char *)rest->data + member->size;
    rest->size -= member->size;
    return IMUX_OK;
}

/* A copy, since a member may start at an address that the runtime's kernels cannot read from. */
static imux_status create_member(const imux_tensor *member, OrtValue **value, imux_error *error)
{
    OrtAllocator *allocator;
    void *data;
    if (member->dtype == IMUX_STRING)
        return onnx_value_from_strings(member, value, error);
    TRY_ORT(ort->GetAllocatorWithDefaultOptions(&allocator));
    TRY_ORT(ort->CreateTensorAsOrtValue(allocator, member->shape, member->rank, ort_from_dtype(member->dtype),
                                        value));
    TRY_ORT(ort->GetTensorMutableData(*value, &data));
    if (member->size)
        memcpy(data, member->data, member->size);
    return IMUX_OK;
}

static imux_status create_from(imux_tensor rest, const imux_tensor *shapes, OrtValue **members,
                               OrtValue **sequence, imux_error *error)
{
    size_t count = (size_t)shapes->shape[0], columns = (size_t)shapes->shape[1];
    for (size_t i = 0; i < count; i++) {
        imux_tensor member;
        TRY(take_member(&rest, (const int64_t *)shapes->data + i * columns, columns, &member, error));
        TRY(create_member(&member, &members[i], error));
    }
    if (rest.shape[0] > 0)
        return error_set(error, IMUX_INVALID_ARGUMENT, "it has more elements than its shapes need");
    return ort_check(ort->CreateValue((const OrtValue **)members, count, ONNX_TYPE_SEQUENCE, sequence),
                     IMUX_INVALID_ARGUMENT, error);
}

imux_status onnx_sequence_create(const imux_tensor *elements, const imux_tensor *shapes, OrtValue **sequence,
                                 imux_error *error)
{
    if (!shapes->name)
        return error_set(error, IMUX_INVALID_ARGUMENT, "it is a sequence, and needs its shapes too");
    if (shapes->shape[0] < 1 || shapes->shape[0] > MAX_MEMBERS || shapes->shape[1] > IMUX_MAX_RANK)
        return error_set(error, IMUX_INVALID_ARGUMENT, "a sequence has 1 to %d tensors, of rank %d at most",
                         MAX_MEMBERS, IMUX_MAX_RANK);
    size_t count = (size_t)shapes->shape[0];
    OrtValue **members = (OrtValue **)calloc(count, sizeof(OrtValue *));
    if (!members)
        return error_from_errno(error, "cannot allocate a sequence");
    imux_status status = create_from(*elements, shapes, members, sequence, error);
    for (size_t i = 0; i < count; i++)
        ort->ReleaseValue(members[i]);
    free((void *)members);
    return status;
}

/* `member` has been measured. */
typedef imux_status member_visitor(imux_tensor *output, OrtValue *value, imux_tensor *member,
                                   imux_error *error);

static imux_status visit_members(const OrtValue *sequence, imux_dtype dtype, member_visitor *visit,
                                 imux_tensor *output, imux_error *error)
{
    OrtAllocator *allocator;
    size_t count;
    TRY_ORT(ort->GetAllocatorWithDefaultOptions(&allocator));
    TRY_ORT(ort->GetValueCount(sequence, &count));
    for (size_t i = 0; i < count; i++) {
        OrtValue *value;
        imux_tensor member = {.dtype = dtype};
        TRY_ORT(ort->GetValue(sequence, (int)i, allocator, &value));
        imux_status status = onnx_value_measure(value, &member, error);
        if (status == IMUX_OK)
            status = visit(output, value, &member, error);
        ort->ReleaseValue(value);
        TRY(status);
    }
    return IMUX_OK;
}

static imux_status count_elements(imux_tensor *output, OrtValue *value, imux_tensor *member,
                                  imux_error *error)
{
    size_t count;
    (void)value;
    TRY(tensor_count(member, &count, error));
    output->shape[0] += (int64_t)count;
    output->size += member->size;
    return IMUX_OK;
}

static imux_status write_elements(imux_tensor *output, OrtValue *value, imux_tensor *member,
                                  imux_error *error)
{
    if (member->size == 0)
        return IMUX_OK;
    member->data = output->data;
    output->data = (char *)output->data + member->size;
    return onnx_value_read(value, member, error);
}

imux_status onnx_sequence_copy_elements(const OrtValue *sequence, imux_dtype dtype, uint32_t index,
                                        const imux_batch *batch, imux_error *error)
{
    imux_tensor output = {.dtype = dtype, .rank = 1};
    TRY(visit_members(sequence, dtype, count_elements, &output, error));
    TRY(batch_output_allocate(batch, index, &output, error));
    return visit_members(sequence, dtype, write_elements, &output, error);
}

static imux_status count_shapes(imux_tensor *output, OrtValue *value, imux_tensor *member, imux_error *error)
{
    (void)value, (void)error;
    output->shape[0]++;
    output->shape[1] = MAX(output->shape[1], member->rank);
    return IMUX_OK;
}

static imux_status write_shape(imux_tensor *output, OrtValue *value, imux_tensor *member, imux_error *error)
{
    (void)value, (void)error;
    int64_t *next = output->data;
    for (int64_t column = 0; column < output->shape[1]; column++)
        *next++ = column < member->rank ? member->shape[column] : NO_DIMENSION;
    output->data = next;
    return IMUX_OK;
}

imux_status onnx_sequence_copy_shapes(const OrtValue *sequence, imux_dtype dtype, uint32_t index,
                                      const imux_batch *batch, imux_error *error)
{
    imux_tensor output = {.dtype = IMUX_INT64, .rank = 2};
    TRY(visit_members(sequence, dtype, count_shapes, &output, error));
    TRY(batch_output_allocate(batch, index, &output, error));
    return visit_members(sequence, dtype, write_shape, &output, error);
}
