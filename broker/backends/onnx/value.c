#include "broker/backends/onnx/value.h"

#include <string.h>

#include "broker/backends/batch_output.h"
#include "broker/resources/budget.h"
#include "shared/gpu/cuda_driver.h"
#include "shared/util/string_tensor.h"
#include "shared/util/tensor.h"
#include "shared/util/util.h"

/* The two tensors that the runtime shows of a map. */
enum { MAP_KEYS, MAP_VALUES };

/* The runtime keeps each string in a std::string, which takes its text from malloc. */
enum { STRING_OVERHEAD = 48, UNCHECKED_SIZE = 128 * KIB };

imux_status onnx_value_from_strings(const imux_tensor *tensor, OrtValue **value, imux_error *error)
{
    OrtAllocator *allocator;
    size_t count;
    TRY(tensor_count(tensor, &count, error));
    size_t size = tensor->size + count * STRING_OVERHEAD;
    if (size > UNCHECKED_SIZE)
        TRY(budget_expect(size, error));
    TRY_ORT(ort->GetAllocatorWithDefaultOptions(&allocator));
    TRY_ORT(ort->CreateTensorAsOrtValue(allocator, tensor->shape, tensor->rank,
                                        ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING, value));
    struct strings strings = {tensor->data, tensor->size};
    const char *text;
    uint32_t length;
    for (size_t i = 0; strings_next(&strings, &text, &length); i++) {
        char *element;
        TRY_ORT(ort->GetResizedStringTensorElementBuffer(*value, i, length, &element));
        memcpy(element, text, length);
    }
    return IMUX_OK;
}

static imux_status read_shape(const OrtValue *value, imux_tensor *tensor, size_t *count, imux_error *error)
{
    OrtTensorTypeAndShapeInfo *info;
    TRY_ORT(ort->GetTensorTypeAndShape(value, &info));
    imux_status status = onnx_read_shape(info, &tensor->rank, tensor->shape, error);
    ort->ReleaseTensorTypeAndShapeInfo(info);
    return status == IMUX_OK ? tensor_count(tensor, count, error) : status;
}

bool onnx_value_has_shape(const OrtValue *value, const imux_tensor *expected)
{
    imux_tensor actual = {.dtype = expected->dtype};
    size_t count;
    imux_error error;
    return read_shape(value, &actual, &count, &error) == IMUX_OK &&
           tensor_shapes_are_equal(&actual, expected);
}

/* Even a session on the GPU may leave a value on the host, if that is one of its inputs. */
static imux_status copy_numbers(OrtValue *value, void *to, size_t size, imux_memory to_memory, void *stream,
                                imux_error *error)
{
    void *from;
    const OrtMemoryInfo *memory;
    OrtMemoryInfoDeviceType device;
    if (size == 0)
        return IMUX_OK;
    TRY_ORT(ort->GetTensorMutableData(value, &from));
    TRY_ORT(ort->GetTensorMemoryInfo(value, &memory));
    ort->MemoryInfoGetDeviceType(memory, &device);
    return cuda_copy(to, to_memory, from, device == OrtMemoryInfoDeviceType_GPU ? IMUX_DEVICE : IMUX_HOST,
                     size, stream, error);
}

static imux_status copy_strings(const OrtValue *value, size_t count, char *to, imux_error *error)
{
    for (size_t i = 0; i < count; i++) {
        size_t length;
        TRY_ORT(ort->GetStringTensorElementLength(value, i, &length));
        if (length > UINT32_MAX)
            return error_set(error, IMUX_UNSUPPORTED, "a string of %zu bytes is above the limit of 4 GiB",
                             length);
        to = strings_put_length(to, (uint32_t)length);
        TRY_ORT(ort->GetStringTensorElement(value, length, i, to));
        to += length;
    }
    return IMUX_OK;
}

imux_status onnx_value_measure(const OrtValue *value, imux_tensor *tensor, imux_error *error)
{
    size_t count, characters = 0;
    TRY(read_shape(value, tensor, &count, error));
    if (tensor->dtype != IMUX_STRING)
        return tensor_size(tensor, &tensor->size, error);
    if (count)
        TRY_ORT(ort->GetStringTensorDataLength(value, &characters));
    tensor->size = strings_size(count, characters);
    return IMUX_OK;
}

static imux_status read_into(OrtValue *value, const imux_tensor *tensor, void *stream, imux_error *error)
{
    size_t count;
    if (tensor->dtype != IMUX_STRING)
        return copy_numbers(value, tensor->data, tensor->size, tensor->memory, stream, error);
    TRY(tensor_count(tensor, &count, error));
    return copy_strings(value, count, tensor->data, error);
}

imux_status onnx_value_read(OrtValue *value, const imux_tensor *tensor, imux_error *error)
{
    return read_into(value, tensor, NULL, error);
}

static imux_status copy_tensor(OrtValue *value, imux_dtype dtype, imux_memory memory, uint32_t index,
                               const imux_batch *batch, imux_error *error)
{
    imux_tensor output = {.dtype = dtype, .memory = memory};
    TRY(onnx_value_measure(value, &output, error));
    TRY(batch_output_allocate(batch, index, &output, error));
    return read_into(value, &output, batch->stream, error);
}

/* The caller releases `*part`. */
static imux_status open_row(const OrtValue *maps, size_t row, int which, OrtValue **part, imux_error *error)
{
    OrtAllocator *allocator;
    OrtValue *map;
    TRY_ORT(ort->GetAllocatorWithDefaultOptions(&allocator));
    TRY_ORT(ort->GetValue(maps, (int)row, allocator, &map));
    imux_status status = ort_check(ort->GetValue(map, which, allocator, part), IMUX_EXECUTION_FAILED, error);
    ort->ReleaseValue(map);
    return status;
}

/* The first row allocates the table, since it tells how many columns there are. */
static imux_status copy_row(OrtValue *values, size_t row, imux_tensor *table, uint32_t index,
                            const imux_batch *batch, imux_error *error)
{
    imux_tensor shape = {.dtype = table->dtype};
    size_t count;
    TRY(read_shape(values, &shape, &count, error));
    if (row == 0) {
        table->shape[1] = (int64_t)count;
        TRY(batch->allocate_output(batch, index, table->rank, table->shape, &table->data, error));
    }
    if ((int64_t)count != table->shape[1])
        return error_set(error, IMUX_EXECUTION_FAILED, "the maps of one output have different keys");
    return copy_numbers(values, (float *)table->data + row * count, count * sizeof(float), IMUX_HOST, NULL,
                        error);
}

static imux_status copy_map_values(const OrtValue *maps, uint32_t index, const imux_batch *batch,
                                   imux_error *error)
{
    size_t rows;
    TRY_ORT(ort->GetValueCount(maps, &rows));
    imux_tensor table = {.dtype = IMUX_FLOAT32, .rank = 2, .shape = {(int64_t)rows, 0}};
    if (rows == 0)
        return batch->allocate_output(batch, index, table.rank, table.shape, &table.data, error);
    for (size_t row = 0; row < rows; row++) {
        OrtValue *values;
        TRY(open_row(maps, row, MAP_VALUES, &values, error));
        imux_status status = copy_row(values, row, &table, index, batch, error);
        ort->ReleaseValue(values);
        TRY(status);
    }
    return IMUX_OK;
}

static imux_status copy_map_keys(const OrtValue *maps, imux_dtype dtype, uint32_t index,
                                 const imux_batch *batch, imux_error *error)
{
    size_t rows;

    OrtValue *keys;
    TRY_ORT(ort->GetValueCount(maps, &rows));
    if (rows == 0)
        return batch_output_allocate(batch, index, &(imux_tensor){.dtype = dtype, .rank = 1}, error);
    TRY(open_row(maps, 0, MAP_KEYS, &keys, error));
    imux_status status = copy_tensor(keys, dtype, IMUX_HOST, index, batch, error);
    ort->ReleaseValue(keys);
    return status;
}

imux_status onnx_value_copy_out(const struct onnx_signature *signature, uint32_t index, OrtValue *value,
                                imux_memory memory, const imux_batch *batch, imux_error *error)
{
    imux_dtype dtype = signature->outputs[index].dtype;
    switch (signature->rules[index].form) {
    case ONNX_MAP_VALUES:
        return copy_map_values(value, index, batch, error);
    case ONNX_MAP_KEYS:
        return copy_map_keys(value, dtype, index, batch, error);
    default:
        return copy_tensor(value, dtype, memory, index, batch, error);
    }
}
