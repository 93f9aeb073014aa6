#include "broker/executor/element.h"

#include <math.h>
#include <string.h>

#include "shared/util/half.h"
#include "shared/util/tensor.h"

static bool is_signed(imux_dtype dtype)
{
    return dtype == IMUX_INT8 || dtype == IMUX_INT16 || dtype == IMUX_INT32 || dtype == IMUX_INT64;
}

bool element_is_float(imux_dtype dtype)
{
    return dtype == IMUX_FLOAT16 || dtype == IMUX_BFLOAT16 || dtype == IMUX_FLOAT32 || dtype == IMUX_FLOAT64;
}

bool element_is_plain(imux_dtype dtype)
{
    return element_is_float(dtype) || is_signed(dtype) || dtype == IMUX_BOOL || dtype == IMUX_UINT8 ||
           dtype == IMUX_UINT16 || dtype == IMUX_UINT32 || dtype == IMUX_UINT64;
}

size_t element_count(const imux_tensor *tensor)
{
    return tensor->size / (dtype_bits(tensor->dtype) / 8);
}

/* Any element, in the low bytes. */
union element {
    uint64_t bits;
    float float32;
    double float64;
};

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "union element needs the low bytes first");

double element_get(imux_dtype dtype, const void *data, size_t index)
{
    size_t width = dtype_bits(dtype) / 8;
    union element element = {0};
    memcpy(&element, (const char *)data + index * width, width);
    if (dtype == IMUX_FLOAT32 || dtype == IMUX_FLOAT64)
        return dtype == IMUX_FLOAT32 ? element.float32 : element.float64;
    if (element_is_float(dtype))
        return half_widen(dtype, (uint16_t)element.bits);
    unsigned unused = 64 - dtype_bits(dtype);
    return is_signed(dtype) ? (double)((int64_t)(element.bits << unused) >> unused) : (double)element.bits;
}

bool element_set(imux_dtype dtype, void *data, size_t index, double value)
{
    size_t width = dtype_bits(dtype) / 8;
    union element element = {0};
    if (dtype == IMUX_FLOAT32)
        element.float32 = (float)value;
    else if (dtype == IMUX_FLOAT64)
        element.float64 = value;
    else if (element_is_float(dtype))
        element.bits = half_narrow(dtype, value);
    else if (fabs(value) < 0x1p63)
        element.bits = dtype == IMUX_BOOL ? value != 0 : (uint64_t)(int64_t)value;
    memcpy((char *)data + index * width, &element, width);
    double stored = element_get(dtype, data, index);
    return element_is_float(dtype) ? !isinf(stored) || isinf(value) : stored == value;
}
