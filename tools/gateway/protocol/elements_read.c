#include <math.h>

#include "shared/util/half.h"
#include "shared/util/string_tensor.h"
#include "shared/util/tensor.h"
#include "shared/util/util.h"
#include "tools/common/datatype.h"
#include "tools/gateway/protocol/decimal.h"
#include "tools/gateway/protocol/elements.h"
#include "tools/gateway/protocol/quoting.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "binary tensors are used as they arrive");

struct reader {
    const char *next, *end;
    const imux_tensor *tensor;
    char *to; /* NULL while strings are only measured */
    size_t bits, count;
    size_t found, size; /* so far */
    bool (*read)(struct reader *reader);
};

static bool passes(struct reader *reader, const char *word)
{
    size_t length = strlen(word);
    bool is_there = length <= (size_t)(reader->end - reader->next) && memcmp(reader->next, word, length) == 0;
    reader->next += is_there ? length : 0;
    return is_there;
}

static char peek(struct reader *reader)
{
    while (elements_is_space(*reader->next))
        reader->next++;
    return *reader->next;
}

static bool store(struct reader *reader, const void *element, size_t size)
{
    memcpy(reader->to + reader->size, element, size);
    reader->size += size;
    return true;
}

static bool read_number(struct reader *reader, struct decimal *number)
{
    const char *after = decimal_read(reader->next, number);
    reader->next = after ? after : reader->next;
    return after;
}

static bool read_bool(struct reader *reader)
{
    bool value = passes(reader, "true") || passes(reader, "1");
    return (value || passes(reader, "false") || passes(reader, "0")) && store(reader, &value, 1);
}

static bool read_integer(struct reader *reader)
{
    struct decimal number;
    if (!read_number(reader, &number) || !number.is_integer || number.is_cut)
        return false;
    uint64_t all = UINT64_MAX >> (64 - reader->bits);
    uint64_t most = datatype_is_signed(reader->tensor->dtype) ? all / 2 + number.is_negative
                    : number.is_negative                      ? 0
                                                              : all;
    uint64_t value = number.is_negative ? -number.digits : number.digits;
    return number.digits <= most && store(reader, &value, reader->bits / 8);
}

/* JSON has no such numbers. Python and RapidJSON write them bare, and Protocol Buffers in quotes. */
static bool read_nonfinite(struct reader *reader, double *value)
{
    bool is_quoted = passes(reader, "\"");
    *value = passes(reader, "NaN")         ? NAN
             : passes(reader, "Infinity")  ? INFINITY
             : passes(reader, "-Infinity") ? -INFINITY
                                           : 0;
    return *value != 0 && (!is_quoted || passes(reader, "\""));
}

static bool read_float(struct reader *reader)
{
    imux_dtype dtype = reader->tensor->dtype;
    struct decimal number;
    double value;
    bool is_finite = read_number(reader, &number);
    if (is_finite)
        value = dtype == IMUX_FLOAT32 ? decimal_to_float(&number) : decimal_to_double(&number);
    if (is_finite ? isinf(value) : !read_nonfinite(reader, &value))
        return false;
    if (dtype == IMUX_FLOAT32)
        return store(reader, &(float){(float)value}, sizeof(float));
    if (dtype == IMUX_FLOAT64)
        return store(reader, &value, sizeof value);
    uint16_t half = half_narrow(dtype, value);
    bool overflows = is_finite && (half & ~HALF_SIGN) == half_format_of(dtype).infinity;
    return !overflows && store(reader, &half, sizeof half);
}

static bool read_string(struct reader *reader)
{
    const char *after = *reader->next == '"' ? quoting_skip(reader->next, reader->end) : NULL;
    char *to = reader->to ? reader->to + reader->size : NULL;
    size_t length;
    if (!after ||
        !quoting_read((struct span){reader->next, (size_t)(after - reader->next)},
                      to ? to + sizeof(uint32_t) : NULL, &length) ||
        length > UINT32_MAX)
        return false;
    if (to)
        strings_put_length(to, (uint32_t)length);
    reader->size += strings_size(1, length);
    reader->next = after;
    return true;
}

static imux_status refuse(const struct reader *reader, const char *at, const char *expected,
                          imux_error *error)
{
    return error_set(error, IMUX_INVALID_ARGUMENT, "element %zu: expected %s, got '%.*s'", reader->found,
                     expected, (int)MIN(reader->end - at, 24), at);
}

static imux_status refuse_count(const imux_tensor *tensor, size_t count, const char *found, imux_error *error)
{
    return error_set(error, IMUX_INVALID_ARGUMENT, "shape %s has %zu elements, but 'data' has %s",
                     tensor_shape_text(tensor).text, count, found);
}

static imux_status read_element(struct reader *reader, imux_error *error)
{
    const char *start = reader->next;
    if (reader->found == reader->count)
        return refuse_count(reader->tensor, reader->count, "more", error);
    if (!reader->read(reader))
        return refuse(reader, start, datatype_label(reader->tensor->dtype), error);
    reader->found++;
    return IMUX_OK;
}

/* An inner array holds a slice of the tensor, or all of it. Anything else is a sign of a wrong shape. */
static imux_status check_length(const struct reader *reader, uint32_t depth, size_t length, imux_error *error)
{
    const imux_tensor *tensor = reader->tensor;
    size_t slice = 1;
    if (length == reader->count)
        return IMUX_OK;
    if (depth == 0)
        return refuse_count(tensor, reader->count, "fewer", error);
    for (uint32_t i = depth; i < tensor->rank; i++)
        slice *= (size_t)tensor->shape[i];
    return length == slice ? IMUX_OK
                           : error_set(error, IMUX_INVALID_ARGUMENT,
                                       "an inner array of 'data' has %zu elements, expected %zu for shape %s",
                                       length, slice, tensor_shape_text(tensor).text);
}

/* The outline has bounded the depth, and matched the brackets. */
static imux_status read_array(struct reader *reader, uint32_t depth, imux_error *error)
{
    size_t before = reader->found;
    reader->next++;
    for (bool has_more = peek(reader) != ']'; has_more; reader->next += has_more) {
        TRY(peek(reader) == '[' ? read_array(reader, depth + 1, error) : read_element(reader, error));
        has_more = peek(reader) == ',';
    }
    if (*reader->next != ']')
        return refuse(reader, reader->next, "',' or ']' before it", error);
    reader->next++;
    return check_length(reader, depth, reader->found - before, error);
}

static imux_status read_all(struct span array, const imux_tensor *tensor, size_t *size, imux_error *error)
{
    imux_dtype dtype = tensor->dtype;
    struct reader reader = {array.data, array.data + array.size, tensor, tensor->data,
                            .bits = dtype_bits(dtype)};
    reader.read = dtype == IMUX_STRING       ? read_string
                  : dtype == IMUX_BOOL       ? read_bool
                  : datatype_is_float(dtype) ? read_float
                                             : read_integer;
    TRY(tensor_count(tensor, &reader.count, error));
    TRY(read_array(&reader, 0, error));
    *size = reader.size;
    return IMUX_OK;
}

imux_status elements_check_type(imux_dtype dtype, imux_error *error)
{
    if (datatype_name(dtype))
        return IMUX_OK;
    return error_set(error, IMUX_INVALID_ARGUMENT, "%s has no JSON form: use binary data", dtype_name(dtype));
}

imux_status elements_measure(struct span array, imux_tensor *tensor, imux_error *error)
{
    size_t count;
    TRY(elements_check_type(tensor->dtype, error));
    TRY(tensor_count(tensor, &count, error));
    if (count > array.size / 2)
        return refuse_count(tensor, count, "fewer", error);
    return tensor->dtype == IMUX_STRING ? read_all(array, tensor, &tensor->size, error)
                                        : tensor_size(tensor, &tensor->size, error);
}

imux_status elements_read(struct span array, const imux_tensor *tensor, imux_error *error)
{
    size_t size;
    return read_all(array, tensor, &size, error);
}
