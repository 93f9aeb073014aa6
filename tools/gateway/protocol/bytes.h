/* Growing buffers for bodies. All of them, in all threads, draw on one budget. */
#pragma once

#include <string.h>

#include "shared/util/error.h"

/* Bytes that belong to someone else. */
struct span {
    const char *data;
    size_t size;
};

/* Starts zeroed. Appending never fails by itself: ask bytes_check once the text is complete. */
struct bytes {
    char *data;
    size_t size, capacity;
    size_t expected; /* if known, the final size, which growth does not overshoot */
    bool is_refused; /* it could not grow, and so lacks something */
};

void bytes_set_budget(size_t size);

/* Whether more than half of the budget is taken. */
bool bytes_are_scarce(void);

/* Small buffers are outside the budget. */
bool bytes_are_counted(const struct bytes *bytes);

bool bytes_grow(struct bytes *bytes, size_t more);

/* Room for `more` bytes after the present ones, or NULL. The caller adds what it used to `size`. */
static inline char *bytes_reserve(struct bytes *bytes, size_t more)
{
    return more < bytes->capacity - bytes->size || bytes_grow(bytes, more) ? bytes->data + bytes->size : NULL;
}

static inline void bytes_add(struct bytes *bytes, const void *data, size_t size)
{
    char *room = size ? bytes_reserve(bytes, size) : NULL;
    if (room) {
        memcpy(room, data, size);
        bytes->size += size;
    }
}

static inline void bytes_add_text(struct bytes *bytes, const char *text)
{
    bytes_add(bytes, text, strlen(text));
}

static inline struct span bytes_span(const struct bytes *bytes)
{
    return (struct span){bytes->data ? bytes->data : "", bytes->size};
}

/* IMUX_WOULD_BLOCK if it was refused memory. */
imux_status bytes_check(const struct bytes *bytes, imux_error *error);

/* Leaves it zeroed. */
void bytes_free(struct bytes *bytes);

/* Whether a large buffer has been freed since the last call. */
bool bytes_have_freed_large(void);
