/*
 * With session.set_denormal_as_zero, the runtime flushes denormals in its own threads, and in whichever
 * thread creates the first session. Ours run every model, so they flush them only during that model's calls.
 */
#pragma once

#include <stdbool.h>

#ifdef __x86_64__
#include <pmmintrin.h>

static inline void denormals_flush(bool is_on)
{
    _MM_SET_FLUSH_ZERO_MODE(is_on ? _MM_FLUSH_ZERO_ON : _MM_FLUSH_ZERO_OFF);
    _MM_SET_DENORMALS_ZERO_MODE(is_on ? _MM_DENORMALS_ZERO_ON : _MM_DENORMALS_ZERO_OFF);
}
#else
/* The runtime ignores the option on other processors. */
static inline void denormals_flush(bool is_on)
{
    (void)is_on;
}
#endif
