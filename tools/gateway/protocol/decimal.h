/*
 * JSON numbers, converted exactly and several times as fast as by libc. Most can be settled with one
 * multiplication of doubles; libc gets those that its error could tip.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Room for what any of the writers writes. */
enum { DECIMAL_SIZE = 32 };

struct decimal {
    const char *text;
    uint64_t digits; /* the leading ones, as many as fit */
    int64_t exponent;
    bool is_negative;
    bool is_cut;     /* there are more digits */
    bool is_integer; /* written without a fraction or an exponent */
};

/* Returns the number's end, or NULL if there is none. Something that is no part of a number must follow. */
const char *decimal_read(const char *text, struct decimal *number);

/* These round to the nearest, which may be infinite. */
double decimal_to_double(const struct decimal *number);
float decimal_to_float(const struct decimal *number);

/* These return the end of what they wrote. Floats must be finite, and read back as the same bits. */
char *decimal_write_unsigned(char *to, uint64_t value);
char *decimal_write_float(char *to, float value);
char *decimal_write_double(char *to, double value);
