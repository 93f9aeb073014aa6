/* The bytes of an IMUX_STRING tensor: each element is a 32-bit length, unaligned, and that many bytes. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* What is left to read. */
struct strings {
    const char *next;
    size_t left;
};

/* False at the end, and at an element that runs past it. */
static inline bool strings_next(struct strings *strings, const char **text, uint32_t *length)
{
    if (strings->left < sizeof *length)
        return false;
    memcpy(length, strings->next, sizeof *length);
    if (*length > strings->left - sizeof *length)
        return false;
    *text = strings->next + sizeof *length;
    strings->next = *text + *length;
    strings->left -= sizeof *length + *length;
    return true;
}

/* Returns where the element's own bytes go. */
static inline char *strings_put_length(char *to, uint32_t length)
{
    memcpy(to, &length, sizeof length);
    return to + sizeof length;
}

static inline size_t strings_size(size_t count, size_t characters)
{
    return count * sizeof(uint32_t) + characters;
}
