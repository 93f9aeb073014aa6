#include "shared/util/text.h"

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

/* libc's decoder depends on the locale. */
static size_t printable_length(const unsigned char *text)
{
    static const uint32_t smallest[] = {0, 0, 0xa0, 0x800, 0x10000};
    if (text[0] < 0x80)
        return text[0] >= 0x20 && text[0] != 0x7f;
    if (text[0] < 0xc0 || text[0] >= 0xf8)
        return 0;
    size_t length = text[0] >= 0xf0 ? 4 : text[0] >= 0xe0 ? 3 : 2;
    uint32_t code = text[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3fU);
    }
    bool surrogate = code >= 0xd800 && code <= 0xdfff;
    return code >= smallest[length] && code <= 0x10ffff && !surrogate ? length : 0;
}

void text_escape(char *out, size_t capacity, const char *text)
{
    const unsigned char *next = (const unsigned char *)text;
    size_t used = 0;
    while (*next) {
        size_t length = printable_length(next);
        size_t needed = length ? length : sizeof "\\xNN" - 1;
        if (used + needed >= capacity)
            break;
        if (length)
            memcpy(out + used, next, length);
        else
            snprintf(out + used, needed + 1, "\\x%02x", *next);
        used += needed;
        next += length ? length : 1;
    }
    out[used] = '\0';
}

size_t text_printable_length(const char *text)
{
    return printable_length((const unsigned char *)text);
}

bool text_is_printable(const char *text)
{
    const unsigned char *next = (const unsigned char *)text;
    for (size_t length; (length = printable_length(next));)
        next += length;
    return *next == '\0';
}

void text_append(char *out, size_t capacity, const char *format, ...)
{
    size_t used = strlen(out);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(out + used, capacity - used, format, arguments);
    va_end(arguments);
}
