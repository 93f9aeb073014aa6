/* Counts requests that have ended, and where their time went. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "shared/protocol/wire.h"
#include "shared/util/util.h"

/* Four buckets for each doubling, from about a microsecond to two minutes. The last has no upper bound. */
enum { LATENCY_STEPS = 4, LATENCY_LEAST_BITS = 10, LATENCY_BUCKETS = 27 * LATENCY_STEPS + 2 };

/* Times are in nanoseconds, and of the requests that succeeded. */
struct request_stats {
    uint64_t succeeded, failed;
    uint64_t queued, copying, running;
    uint64_t latencies[LATENCY_BUCKETS]; /* by the sum of the three */
};

static inline size_t request_stats_bucket(uint64_t latency)
{
    if (latency >> LATENCY_LEAST_BITS == 0)
        return 0;
    int top_bit = 63 - __builtin_clzll(latency);
    size_t step = (latency >> (top_bit - 2)) % LATENCY_STEPS;
    return MIN(1 + (size_t)(top_bit - LATENCY_LEAST_BITS) * LATENCY_STEPS + step, LATENCY_BUCKETS - 1);
}

/* The latencies in a bucket, other than the last, are below this. */
static inline uint64_t request_stats_bound(size_t bucket)
{
    return (LATENCY_STEPS + bucket % LATENCY_STEPS) << (LATENCY_LEAST_BITS - 2 + bucket / LATENCY_STEPS);
}

static inline void request_stats_add(struct request_stats *stats, bool has_succeeded,
                                     const struct wire_completion_stats *times)
{
    if (!has_succeeded) {
        stats->failed++;
        return;
    }
    stats->succeeded++;
    stats->queued += times->queued;
    stats->copying += times->copying;
    stats->running += times->running;
    stats->latencies[request_stats_bucket(times->queued + times->copying + times->running)]++;
}
