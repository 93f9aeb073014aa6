#pragma once

#include <errno.h>
#include <jansson.h>
#include <stdlib.h>

/* Like json_dumps, which leaves out part of a key, and carries on, if memory runs short just then. */
static inline char *json_text(const json_t *value, size_t flags)
{
    errno = 0;
    char *text = json_dumps(value, flags);
    if (errno != ENOMEM)
        return text;
    free(text);
    return NULL;
}
