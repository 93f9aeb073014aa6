/* Counts requests that have ended, and where their time went. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "shared/protocol/wire.h"
#include "shared/util/util.h"

/* Four buckets for each doubling, from about a microsecond to two minutes. The last has no upper bound. */
enum { TALLY_STEPS = 4, TALLY_LEAST_BITS = 10, TALLY_BUCKETS = 27 * TALLY_STEPS + 2 };

/* Times are in nanoseconds, and of the requests that succeeded. */
struct tally {
    uint64_t succeeded, failed;
    uint64_t queued, copying, running;
    uint64_t latencies[TALLY_BUCKETS]; /* by the sum of the three */
};

static inline size_t tally_bucket(uint64_t latency)
{
    if (latency >> TALLY_LEAST_BITS == 0)
        return 0;
    int top_bit = 63 - __builtin_clzll(latency);
    size_t step = (latency >> (top_bit - 2)) % TALLY_STEPS;
    return MIN(1 + (size_t)(top_bit - TALLY_LEAST_BITS) * TALLY_STEPS + step, TALLY_BUCKETS - 1);
}

/* The latencies in a bucket, other than the last, are below this. */
static inline uint64_t tally_bound(size_t bucket)
{
    return (TALLY_STEPS + bucket % TALLY_STEPS) << (TALLY_LEAST_BITS - 2 + bucket / TALLY_STEPS);
}

static inline void tally_add(struct tally *tally, bool has_succeeded, const struct wire_receipt *receipt)
{
    if (!has_succeeded) {
        tally->failed++;
        return;
    }
    tally->succeeded++;
    tally->queued += receipt->queued;
    tally->copying += receipt->copying;
    tally->running += receipt->running;
    tally->latencies[tally_bucket(receipt->queued + receipt->copying + receipt->running)]++;
}
