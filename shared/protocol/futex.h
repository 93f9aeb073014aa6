/* Sleeping on a word that two processes share. Neither call can be harmed by what the other writes there. */
#pragma once

#include <linux/futex.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "shared/util/clock.h"

/* Returns at once unless the word has this value, and may return early for no reason. */
static inline void futex_wait(_Atomic uint32_t *word, uint32_t value, int64_t time)
{
    struct timespec length = clock_timespec(time);
    syscall(SYS_futex, word, FUTEX_WAIT, value, &length, NULL, 0);
}

static inline void futex_wake(_Atomic uint32_t *word)
{
    syscall(SYS_futex, word, FUTEX_WAKE, 1, NULL, NULL, 0);
}
