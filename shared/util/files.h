/* Writing to a blocking descriptor. */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <unistd.h>

/* All of it, or false with errno set. */
static inline bool write_fully(int file, const void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t written = write(file, (const char *)bytes + done, size - done);
        if (written < 0 && errno != EINTR)
            return false;
        done += written > 0 ? (size_t)written : 0;
    }
    return true;
}
