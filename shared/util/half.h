/* The two 16-bit floats, IMUX_FLOAT16 and IMUX_BFLOAT16. */
#pragma once

#include <math.h>

#include "shared/abi/public_types.h"

enum { HALF_SIGN = 0x8000 };

struct half_format {
    int fraction_bits, bias;
    uint16_t infinity;
};

static inline struct half_format half_format_of(imux_dtype dtype)
{
    return dtype == IMUX_FLOAT16 ? (struct half_format){10, 15, 0x7c00}
                                 : (struct half_format){7, 127, 0x7f80};
}

static inline double half_widen(imux_dtype dtype, uint16_t bits)
{
    struct half_format format = half_format_of(dtype);
    int rest = bits & ~HALF_SIGN;
    int exponent = rest >> format.fraction_bits;
    int above_least = exponent ? exponent - 1 : 0;
    double magnitude = rest > format.infinity ? NAN
                       : rest == format.infinity
                           ? INFINITY
                           : ldexp(rest - (above_least << format.fraction_bits),
                                   above_least + 1 - format.bias - format.fraction_bits);
    return bits & HALF_SIGN ? -magnitude : magnitude;
}

/* Rounds to the nearest, ties to even. A significand that rounds up carries into the exponent. */
static inline uint16_t half_narrow(imux_dtype dtype, double value)
{
    struct half_format format = half_format_of(dtype);
    uint16_t sign = signbit(value) ? HALF_SIGN : 0;
    if (isnan(value))
        return format.infinity | 1 << (format.fraction_bits - 1);
    int least = 1 - format.bias, exponent = value == 0 ? least : ilogb(value);
    if (exponent > format.bias)
        return sign | format.infinity;
    exponent = exponent < least ? least : exponent;
    int significand = (int)lrint(ldexp(fabs(value), format.fraction_bits - exponent));
    return sign | (((exponent - least) << format.fraction_bits) + significand);
}
