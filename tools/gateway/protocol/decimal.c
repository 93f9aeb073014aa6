#include "tools/gateway/protocol/decimal.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The powers of ten that a double holds exactly. */
static const double powers[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,  1e8,  1e9,  1e10, 1e11,
                                1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};
enum { EXACT_POWER = 22, LONGEST_SCALE = 3 * EXACT_POWER };

/* Each of at most three steps is off by half a unit in the last place at most. */
static double scale(double value, int exponent)
{
    for (; exponent > EXACT_POWER; exponent -= EXACT_POWER)
        value *= powers[EXACT_POWER];
    for (; exponent < -EXACT_POWER; exponent += EXACT_POWER)
        value /= powers[EXACT_POWER];
    return exponent < 0 ? value / powers[-exponent] : value * powers[exponent];
}

static bool is_digit(char character)
{
    return character >= '0' && character <= '9';
}

static const char *read_digits(const char *next, struct decimal *number, bool is_fraction)
{
    uint64_t digits = number->digits;
    int64_t taken = 0, dropped = 0;
    if (!is_digit(*next))
        return NULL;
    for (; is_digit(*next) && digits < UINT64_MAX / 10; next++, taken++)
        digits = 10 * digits + (uint64_t)(*next - '0');
    if (is_digit(*next) && !number->is_cut && digits == UINT64_MAX / 10 && *next <= '5')
        digits = 10 * digits + (uint64_t)(*next++ - '0'), taken++;
    for (; is_digit(*next); next++)
        dropped++;
    number->digits = digits;
    number->is_cut |= dropped > 0;
    number->exponent += is_fraction ? -taken : dropped;
    return next;
}

static const char *read_exponent(const char *next, struct decimal *number)
{
    int64_t sign = *next == '-' ? -1 : 1, exponent = 0;
    next += *next == '-' || *next == '+';
    if (!is_digit(*next))
        return NULL;
    for (; is_digit(*next); next++)
        if (exponent < INT64_MAX / 100)
            exponent = 10 * exponent + (*next - '0');
    number->exponent += sign * exponent;
    return next;
}

const char *decimal_read(const char *text, struct decimal *number)
{
    *number = (struct decimal){.text = text, .is_negative = *text == '-'};
    const char *next = text + number->is_negative;
    if (next[0] == '0' && is_digit(next[1]))
        return NULL;
    const char *whole_end = next = read_digits(next, number, false);
    if (next && *next == '.')
        next = read_digits(next + 1, number, true);
    if (next && (*next == 'e' || *next == 'E'))
        next = read_exponent(next + 1, number);
    number->is_integer = next == whole_end;
    return next;
}

double decimal_to_double(const struct decimal *number)
{
    if (number->digits >> DBL_MANT_DIG || llabs(number->exponent) > EXACT_POWER)
        return strtod(number->text, NULL);
    double magnitude = scale((double)number->digits, (int)number->exponent);
    return number->is_negative ? -magnitude : magnitude;
}

float decimal_to_float(const struct decimal *number)
{
    if (llabs(number->exponent) > LONGEST_SCALE)
        return strtof(number->text, NULL);
    double estimate = scale((double)number->digits, (int)number->exponent);
    float magnitude = (float)(estimate * (1 - 8 * DBL_EPSILON));
    if (magnitude != (float)(estimate * (1 + 8 * DBL_EPSILON)))
        return strtof(number->text, NULL);
    return number->is_negative ? -magnitude : magnitude;
}

static int count_digits(uint64_t value)
{
    int count = 1;
    for (; value >= 10; value /= 10)
        count++;
    return count;
}

/* With leading zeros, if `count` asks for them. */
static char *write_digits(char *to, uint64_t value, int count)
{
    for (int i = count; i-- > 0; value /= 10)
        to[i] = (char)('0' + value % 10);
    return to + count;
}

char *decimal_write_unsigned(char *to, uint64_t value)
{
    return write_digits(to, value, count_digits(value));
}

/* Always with a fraction, since readers take "-0" for the integer 0. */
static char *write_fixed(char *to, uint64_t digits, int exponent)
{
    if (exponent >= 0)
        return stpcpy(decimal_write_unsigned(to, digits * (uint64_t)powers[exponent]), ".0");
    uint64_t unit = (uint64_t)powers[-exponent];
    to = decimal_write_unsigned(to, digits / unit);
    *to = '.';
    return write_digits(to + 1, digits % unit, -exponent);
}

static char *write_scaled(char *to, uint64_t digits, int exponent)
{
    int count = count_digits(digits), leading = exponent + count - 1;
    if (leading >= -4 && leading < 9)
        return write_fixed(to, digits, exponent);
    to = stpcpy(write_fixed(to, digits, 1 - count), leading < 0 ? "e-" : "e");
    return decimal_write_unsigned(to, (uint64_t)abs(leading));
}

static float float_after(float value, int step)
{
    int32_t bits;
    memcpy(&bits, &value, sizeof bits);
    bits += step;
    memcpy(&value, &bits, sizeof bits);
    return value;
}

/*
 * Scales the value to nine or ten digits, and drops digits while some number still lies well within the
 * range that rounds to it. The margin covers the scaling's error, and readers that round to a double first.
 */
static char *write_magnitude(char *to, float value)
{
    int exponent = (ilogbf(value) * 1233 >> 12) - 8; /* 1233 / 4096 is log10(2) */
    double factor = scale(1, -exponent), middle = value * factor;
    double below = ((double)value - float_after(value, -1)) * factor;
    double above = value == FLT_MAX ? below : ((double)float_after(value, 1) - value) * factor;
    uint64_t least = (uint64_t)(middle - 0.4999 * below) + 1, most = (uint64_t)(middle + 0.4999 * above);
    int dropped = 0;
    for (; (least + 9) / 10 <= most / 10; dropped++) {
        least = (least + 9) / 10;
        most /= 10;
    }
    uint64_t nearest = (uint64_t)llrint(middle / powers[dropped]);
    return write_scaled(to, nearest < least ? least : nearest > most ? most : nearest, exponent + dropped);
}

char *decimal_write_float(char *to, float value)
{
    if (signbit(value))
        *to++ = '-';
    return value == 0 ? stpcpy(to, "0.0") : write_magnitude(to, fabsf(value));
}

char *decimal_write_double(char *to, double value)
{
    int length = snprintf(to, DECIMAL_SIZE, "%.15g", value);
    if (strtod(to, NULL) != value)
        length = snprintf(to, DECIMAL_SIZE, "%.17g", value);
    return strpbrk(to, ".e") ? to + length : stpcpy(to + length, ".0");
}
