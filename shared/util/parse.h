/* Numbers, sizes and words as people type them, in options and in the config file. */
#pragma once

#include "shared/util/error.h"

/* Quotes only so much that the expectation always fits in the message. */
#define parse_expected(error, text, format, ...)                                                             \
    error_set(error, IMUX_INVALID_ARGUMENT, "expected " format ", got '%.60s'", ##__VA_ARGS__, text)

/* Decimal digits and nothing else. */
imux_status parse_number(const char *text, int64_t least, int64_t most, int64_t *number, imux_error *error);

imux_status parse_real(const char *text, double least, double most, double *value, imux_error *error);

/* Bytes, or a whole number of a unit such as MiB or GB. */
imux_status parse_size(const char *text, int64_t least, int64_t most, int64_t *size, imux_error *error);

/* Finds `text`, in any letter case, among `words`, which end with NULL. */
imux_status parse_word(const char *text, const char *const *words, int64_t *index, imux_error *error);
