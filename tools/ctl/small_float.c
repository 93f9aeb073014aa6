#include "tools/ctl/small_float.h"

#include <math.h>

#include "shared/util/util.h"

/* Which bit patterns are not finite. */
enum specials { AS_IN_IEEE, NAN_IS_ALL_ONES, NAN_IS_MINUS_ZERO, ALL_FINITE };

static const struct format {
    int exponent_bits, fraction_bits, bias;
    enum specials specials;
} formats[] = {
    [IMUX_FLOAT8_E4M3FN] = {4, 3, 7, NAN_IS_ALL_ONES}, [IMUX_FLOAT8_E4M3FNUZ] = {4, 3, 8, NAN_IS_MINUS_ZERO},
    [IMUX_FLOAT8_E5M2] = {5, 2, 15, AS_IN_IEEE},       [IMUX_FLOAT8_E5M2FNUZ] = {5, 2, 16, NAN_IS_MINUS_ZERO},
    [IMUX_FLOAT4_E2M1] = {2, 1, 1, ALL_FINITE},        [IMUX_FLOAT8_E8M0] = {8, 0, 127, NAN_IS_ALL_ONES},
};

bool small_float_is_type(imux_dtype dtype)
{
    return (size_t)dtype < COUNT_OF(formats) && formats[dtype].exponent_bits > 0;
}

static float magnitude_of(const struct format *format, int bits)
{
    int one = 1 << format->fraction_bits, top = (1 << format->exponent_bits) - 1;
    int exponent = bits / one, fraction = bits % one;
    if (exponent == top && format->specials == AS_IN_IEEE)
        return fraction ? NAN : INFINITY;
    if (exponent == top && fraction == one - 1 && format->specials == NAN_IS_ALL_ONES)
        return NAN;
    /* A type with no fraction has no subnormals, and no zero. */
    bool is_normal = exponent > 0 || one == 1;
    return ldexpf(is_normal * one + fraction, exponent + !is_normal - format->bias - format->fraction_bits);
}

float small_float_widen(imux_dtype dtype, uint8_t bits)
{
    const struct format *format = &formats[dtype];
    int sign = 1 << (format->exponent_bits + format->fraction_bits);
    if (bits == sign && format->specials == NAN_IS_MINUS_ZERO)
        return NAN;
    return bits & sign ? -magnitude_of(format, bits - sign) : magnitude_of(format, bits);
}
