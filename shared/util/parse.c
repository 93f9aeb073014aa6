#include "shared/util/parse.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "shared/util/text.h"
#include "shared/util/util.h"

/* Returns what follows the decimal digits at the start of `text`; NULL if there are none, or too many. */
static const char *read_digits(const char *text, int64_t *number)
{
    if (!isdigit((unsigned char)text[0]))
        return NULL;
    char *rest;
    errno = 0;
    *number = strtoll(text, &rest, 10);
    return errno == 0 ? rest : NULL;
}

imux_status parse_number(const char *text, int64_t least, int64_t most, int64_t *number, imux_error *error)
{
    const char *rest = read_digits(text, number);
    if (!rest || *rest || *number < least || *number > most)
        return parse_expected(error, text, "a whole number from %" PRId64 " to %" PRId64, least, most);
    return IMUX_OK;
}

imux_status parse_real(const char *text, double least, double most, double *value, imux_error *error)
{
    char *end;
    *value = strtod(text, &end);
    if (end == text || *end || !(*value >= least && *value <= most))
        return parse_expected(error, text, "a number from %.10g to %.10g", least, most);
    return IMUX_OK;
}

static const struct unit {
    const char *name;
    int64_t bytes;
} units[] = {
    {"TiB", 1024 * GIB}, {"GiB", GIB},    {"MiB", MIB}, {"KiB", KIB}, {"TB", 1000000000000},
    {"GB", 1000000000},  {"MB", 1000000}, {"KB", 1000}, {"B", 1},     {"", 1},
};

static bool read_size(const char *text, int64_t *size)
{
    const char *unit = read_digits(text, size);
    if (!unit)
        return false;
    unit += strspn(unit, " ");
    for (size_t i = 0; i < COUNT_OF(units); i++)
        if (strcasecmp(unit, units[i].name) == 0)
            return !__builtin_mul_overflow(*size, units[i].bytes, size);
    return false;
}

struct size_text {
    char text[32];
};

static struct size_text size_text(int64_t size)
{
    const struct unit *unit = units;
    while (size % unit->bytes != 0)
        unit++;
    struct size_text out;
    snprintf(out.text, sizeof out.text, "%" PRId64 "%s", size / unit->bytes, unit->name);
    return out;
}

imux_status parse_size(const char *text, int64_t least, int64_t most, int64_t *size, imux_error *error)
{
    if (!read_size(text, size))
        return parse_expected(error, text, "a whole number of bytes, KiB, MiB, GiB, TiB, KB, MB, GB or TB");
    if (*size < least || *size > most)
        return parse_expected(error, text, "a size from %s to %s", size_text(least).text,
                              size_text(most).text);
    return IMUX_OK;
}

imux_status parse_word(const char *text, const char *const *words, int64_t *index, imux_error *error)
{
    char expected[IMUX_MAX_MESSAGE] = "";
    for (*index = 0; words[*index]; ++*index) {
        if (strcasecmp(text, words[*index]) == 0)
            return IMUX_OK;
        const char *separator = *index == 0 ? "" : words[*index + 1] ? ", " : " or ";
        text_append(expected, sizeof expected, "%s%s", separator, words[*index]);
    }
    return parse_expected(error, text, "%s", expected);
}
