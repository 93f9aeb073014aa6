#include "shared/util/tensor.h"

#include <inttypes.h>
#include <string.h>

#include "shared/util/error.h"
#include "shared/util/string_tensor.h"
#include "shared/util/text.h"
#include "shared/util/util.h"

enum { WIDEST_ELEMENT = 128 };

static const struct dtype {
    const char *name;
    unsigned bits;
    bool tolerates_races;
} dtypes[] = {
    [IMUX_FLOAT32] = {"float32", 32, true},
    [IMUX_UINT8] = {"uint8", 8, true},
    [IMUX_INT8] = {"int8", 8, true},
    [IMUX_UINT16] = {"uint16", 16, false},
    [IMUX_INT16] = {"int16", 16, false},
    [IMUX_INT32] = {"int32", 32, false},
    [IMUX_INT64] = {"int64", 64, false},
    [IMUX_STRING] = {"string", 32, false},
    [IMUX_BOOL] = {"bool", 8, false},
    [IMUX_FLOAT16] = {"float16", 16, true},
    [IMUX_FLOAT64] = {"float64", 64, true},
    [IMUX_UINT32] = {"uint32", 32, false},
    [IMUX_UINT64] = {"uint64", 64, false},
    [IMUX_COMPLEX64] = {"complex64", 64, true},
    [IMUX_COMPLEX128] = {"complex128", 128, true},
    [IMUX_BFLOAT16] = {"bfloat16", 16, true},
    [IMUX_FLOAT8_E4M3FN] = {"float8_e4m3fn", 8, true},
    [IMUX_FLOAT8_E4M3FNUZ] = {"float8_e4m3fnuz", 8, true},
    [IMUX_FLOAT8_E5M2] = {"float8_e5m2", 8, true},
    [IMUX_FLOAT8_E5M2FNUZ] = {"float8_e5m2fnuz", 8, true},
    [IMUX_UINT4] = {"uint4", 4, false},
    [IMUX_INT4] = {"int4", 4, false},
    [IMUX_FLOAT4_E2M1] = {"float4_e2m1fn", 4, true},
    [IMUX_FLOAT8_E8M0] = {"float8_e8m0fnu", 8, true},
    [IMUX_UINT2] = {"uint2", 2, false},
    [IMUX_INT2] = {"int2", 2, false},
};

static const struct dtype *describe(imux_dtype dtype)
{
    static const struct dtype unknown = {"unknown", 0, false};
    return (size_t)dtype < COUNT_OF(dtypes) && dtypes[dtype].name ? &dtypes[dtype] : &unknown;
}

unsigned dtype_bits(imux_dtype dtype)
{
    return describe(dtype)->bits;
}

const char *dtype_name(imux_dtype dtype)
{
    return describe(dtype)->name;
}

bool dtype_tolerates_races(imux_dtype dtype)
{
    return describe(dtype)->tolerates_races;
}

const char *memory_name(imux_memory memory)
{
    return memory == IMUX_DEVICE ? "device" : "host";
}

imux_status memory_validate(imux_memory memory, imux_error *error)
{
    if (memory != IMUX_HOST && memory != IMUX_DEVICE)
        return error_set(error, IMUX_INVALID_ARGUMENT, "memory type is %d, expected IMUX_HOST or IMUX_DEVICE",
                         (int)memory);
    return IMUX_OK;
}

imux_status tensor_count(const imux_tensor *tensor, size_t *count, imux_error *error)
{
    if (tensor->rank > IMUX_MAX_RANK)
        return error_set(error, IMUX_INVALID_ARGUMENT, "rank %u is above the limit of %d", tensor->rank,
                         IMUX_MAX_RANK);
    /* Runtimes multiply the other dimensions of an empty tensor too, so they must not overflow either. */
    int64_t bits = WIDEST_ELEMENT;
    bool empty = false;
    for (uint32_t i = 0; i < tensor->rank; i++) {
        int64_t length = tensor->shape[i];
        empty |= length == 0;
        if (length < 0 || __builtin_mul_overflow(bits, MAX(length, 1), &bits))
            return error_set(error, IMUX_INVALID_ARGUMENT, "shape %s %s", tensor_shape_text(tensor).text,
                             length < 0 ? "has a negative dimension" : "is too large");
    }
    *count = empty ? 0 : (size_t)bits / WIDEST_ELEMENT;
    return IMUX_OK;
}

imux_status tensor_size(const imux_tensor *tensor, size_t *size, imux_error *error)
{
    size_t bits = dtype_bits(tensor->dtype);
    size_t count;
    if (bits == 0)
        return error_set(error, IMUX_INVALID_ARGUMENT, "dtype %d is not an element type", (int)tensor->dtype);
    TRY(tensor_count(tensor, &count, error));
    *size = (count * bits + 7) / 8;
    return IMUX_OK;
}

imux_status tensor_validate(const imux_tensor *tensor, imux_error *error)
{
    size_t size;
    bool is_string = tensor->dtype == IMUX_STRING;
    TRY(memory_validate(tensor->memory, error));
    TRY(tensor_size(tensor, &size, error));
    if (is_string && tensor->memory != IMUX_HOST)
        return error_set(error, IMUX_INVALID_ARGUMENT, "strings must be in host memory");
    if (is_string ? tensor->size < size : tensor->size != size)
        return error_set(error, IMUX_INVALID_ARGUMENT, "size is %zu bytes, expected %s%zu for %s %s",
                         tensor->size, is_string ? "at least " : "", size, dtype_name(tensor->dtype),
                         tensor_shape_text(tensor).text);
    return IMUX_OK;
}

imux_status tensor_check_strings(const imux_tensor *tensor, imux_error *error)
{
    struct strings strings = {tensor->data, tensor->size};
    size_t count, found = 0;
    const char *text;
    uint32_t length;
    TRY(tensor_count(tensor, &count, error));
    while (found < count && strings_next(&strings, &text, &length))
        found++;
    if (found < count || strings.left > 0)
        return error_set(error, IMUX_INVALID_ARGUMENT,
                         "its %zu bytes hold %zu strings and %zu bytes more, expected exactly %zu strings, "
                         "each after its 32-bit length",
                         tensor->size, found, strings.left, count);
    return IMUX_OK;
}

imux_status tensor_check(const imux_tensor *tensor, const imux_tensor_spec *spec, imux_error *error)
{
    if (tensor->dtype != spec->dtype)
        return error_set(error, IMUX_INVALID_ARGUMENT, "type is %s, expected %s", dtype_name(tensor->dtype),
                         dtype_name(spec->dtype));
    if (spec->rank == IMUX_ANY)
        return IMUX_OK;
    if (tensor->rank != (uint32_t)spec->rank)
        return error_set(error, IMUX_INVALID_ARGUMENT, "shape %s has rank %u, expected rank %d: %s",
                         tensor_shape_text(tensor).text, tensor->rank, spec->rank,
                         tensor_spec_shape_text(spec).text);
    for (uint32_t i = 0; i < tensor->rank; i++)
        if (spec->shape[i] != IMUX_ANY && spec->shape[i] != tensor->shape[i])
            return error_set(error, IMUX_INVALID_ARGUMENT, "shape is %s, expected %s",
                             tensor_shape_text(tensor).text, tensor_spec_shape_text(spec).text);
    return IMUX_OK;
}

size_t tensor_spec_find(const imux_tensor_spec *specs, size_t count, const char *name, size_t guess)
{
    if (guess < count && strcmp(specs[guess].name, name) == 0)
        return guess;
    size_t index = 0;
    while (index < count && strcmp(specs[index].name, name) != 0)
        index++;
    return index;
}

bool tensor_spec_has_symbol(const imux_tensor_spec *spec, uint32_t dimension, const char *symbol)
{
    return symbol && (int32_t)dimension < spec->rank && spec->symbols[dimension] &&
           strcmp(spec->symbols[dimension], symbol) == 0;
}

bool tensor_spec_find_symbol(const imux_tensor_spec *specs, size_t count, const char *symbol, size_t *index,
                             uint32_t *dimension)
{
    for (*index = 0; *index < count; ++*index)
        for (*dimension = 0; (int32_t)*dimension < specs[*index].rank; ++*dimension)
            if (tensor_spec_has_symbol(&specs[*index], *dimension, symbol))
                return true;
    return false;
}

bool tensor_shapes_are_equal(const imux_tensor *a, const imux_tensor *b)
{
    return a->rank == b->rank && memcmp(a->shape, b->shape, a->rank * sizeof *a->shape) == 0;
}

static struct shape_text shape_text(uint32_t rank, const int64_t *shape, const char *const *symbols)
{
    struct shape_text out = {"["};
    for (uint32_t i = 0; i < MIN(rank, IMUX_MAX_RANK); i++) {
        const char *separator = i ? ", " : "";
        if (symbols && shape[i] == IMUX_ANY)
            text_append(out.text, sizeof out.text, "%s%s", separator, symbols[i] ? symbols[i] : "?");
        else
            text_append(out.text, sizeof out.text, "%s%" PRId64, separator, shape[i]);
    }
    text_append(out.text, sizeof out.text, "]");
    return out;
}

struct shape_text tensor_shape_text(const imux_tensor *tensor)
{
    return shape_text(tensor->rank, tensor->shape, NULL);
}

struct shape_text tensor_spec_shape_text(const imux_tensor_spec *spec)
{
    if (spec->rank == IMUX_ANY)
        return (struct shape_text){"[...]"};
    return shape_text((uint32_t)spec->rank, spec->shape, spec->symbols);
}
