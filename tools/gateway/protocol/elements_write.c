#include <math.h>

#include "shared/util/half.h"
#include "shared/util/string_tensor.h"
#include "shared/util/tensor.h"
#include "tools/common/datatype.h"
#include "tools/gateway/protocol/decimal.h"
#include "tools/gateway/protocol/elements.h"
#include "tools/gateway/protocol/quoting.h"

/* Any element, in the low bytes. */
union element {
    uint64_t bits;
    float float32;
    double float64;
};

/* What is not finite goes in quotes, so that strict parsers still take the answer. */
static char *write_float(char *to, imux_dtype dtype, union element element)
{
    double value = dtype == IMUX_FLOAT32   ? element.float32
                   : dtype == IMUX_FLOAT64 ? element.float64
                                           : half_widen(dtype, (uint16_t)element.bits);
    if (!isfinite(value))
        return stpcpy(to, isnan(value) ? "\"NaN\"" : value < 0 ? "\"-Infinity\"" : "\"Infinity\"");
    return dtype == IMUX_FLOAT64 ? decimal_write_double(to, value) : decimal_write_float(to, (float)value);
}

static char *write_integer(char *to, imux_dtype dtype, union element element)
{
    uint64_t sign = UINT64_C(1) << (dtype_bits(dtype) - 1);
    if (dtype == IMUX_BOOL)
        return stpcpy(to, element.bits ? "true" : "false");
    if (!datatype_is_signed(dtype) || element.bits < sign)
        return decimal_write_unsigned(to, element.bits);
    *to = '-';
    return decimal_write_unsigned(to + 1, 2 * sign - element.bits);
}

static void write_numbers(struct bytes *out, const imux_tensor *tensor)
{
    size_t width = dtype_bits(tensor->dtype) / 8;
    bool is_float = datatype_is_float(tensor->dtype);
    char *to;
    for (size_t at = 0; at < tensor->size && (to = bytes_reserve(out, 1 + DECIMAL_SIZE)); at += width) {
        union element element = {0};
        memcpy(&element, (const char *)tensor->data + at, width);
        if (at)
            *to++ = ',';
        to = is_float ? write_float(to, tensor->dtype, element) : write_integer(to, tensor->dtype, element);
        out->size = (size_t)(to - out->data);
    }
}

static imux_status write_strings(struct bytes *out, const imux_tensor *tensor, imux_error *error)
{
    struct strings strings = {tensor->data, tensor->size};
    const char *text;
    uint32_t length;
    for (size_t i = 0; strings_next(&strings, &text, &length); i++) {
        bytes_add_text(out, i ? "," : "");
        if (!quoting_write(out, (struct span){text, length}))
            return error_set(error, IMUX_INVALID_ARGUMENT, "element %zu is not UTF-8: ask for binary data",
                             i);
    }
    return IMUX_OK;
}

imux_status elements_write(struct bytes *out, const imux_tensor *tensor, imux_error *error)
{
    TRY(elements_check_type(tensor->dtype, error));
    bytes_add_text(out, "[");
    if (tensor->dtype == IMUX_STRING)
        TRY(write_strings(out, tensor, error));
    else
        write_numbers(out, tensor);
    bytes_add_text(out, "]");
    return IMUX_OK;
}
