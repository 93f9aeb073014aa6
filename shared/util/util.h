/* Small things that C lacks. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <sys/param.h> /* MIN, MAX */

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))
#define CONTAINER_OF(pointer, type, member) ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)

enum { CACHE_LINE = 64 };

/*
 * A line that the other process touched last takes up to 100 ns to arrive, and a small request has a dozen.
 * These ask for one early, so that the waits overlap. Any address is safe.
 */
static inline void prefetch_to_read(const void *address)
{
    __builtin_prefetch(address, 0);
}

static inline void prefetch_to_write(const void *address)
{
#ifdef __x86_64__
    __asm__("prefetchw %0" : : "m"(*(const char *)address)); /* The builtin would need -mprfchw. */
#else
    __builtin_prefetch(address, 1);
#endif
}

/* `alignment` is a power of two. */
static inline size_t align_up(size_t size, size_t alignment)
{
    return (size + alignment - 1) & ~(alignment - 1);
}
