/* Monotonic time, in nanoseconds. */
#pragma once

#include <limits.h>
#include <stdint.h>
#include <time.h>

#define MICROSECOND INT64_C(1000)
#define MILLISECOND INT64_C(1000000)
#define SECOND INT64_C(1000000000)
#define NEVER INT64_MAX

static inline int64_t clock_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

static inline struct timespec clock_timespec(int64_t time)
{
    return (struct timespec){.tv_sec = time / SECOND, .tv_nsec = time % SECOND};
}

/* A negative timeout has no deadline. */
static inline int64_t clock_deadline(int timeout_ms)
{
    return timeout_ms < 0 ? NEVER : clock_now() + timeout_ms * MILLISECOND;
}

/* The timeout for poll, rounded up. */
static inline int clock_ms_until(int64_t deadline)
{
    if (deadline == NEVER)
        return -1;
    int64_t left = (deadline - clock_now() + MILLISECOND - 1) / MILLISECOND;
    return left < 0 ? 0 : left > INT_MAX ? INT_MAX : (int)left;
}
