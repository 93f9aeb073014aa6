/* Users' text, made safe for JSON, logs and terminals. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Room for the escaped form of `length` bytes. */
#define TEXT_ESCAPED_SIZE(length) (4 * (length) + 1)

/* Writes control characters and invalid UTF-8 as \xNN, and cuts between characters if `out` is too small. */
void text_escape(char *out, size_t capacity, const char *text);

/* The length of the printable UTF-8 character at `text`, or 0. */
size_t text_printable_length(const char *text);

bool text_is_printable(const char *text);

/* Appends to the string in `out`, and drops what does not fit. */
__attribute__((format(printf, 3, 4))) void text_append(char *out, size_t capacity, const char *format, ...);
