#include "tools/common/latency.h"

#include "shared/util/clock.h"
#include "shared/util/util.h"

/* A bucket keeps a value's leading bits, like a floating-point number. */
static size_t bucket_of(uint64_t value)
{
    int shift = MAX(63 - __builtin_clzll(value | 1) - LATENCY_PRECISION, 0);
    size_t bucket = ((size_t)shift << LATENCY_PRECISION) + (value >> shift);
    return MIN(bucket, LATENCY_BUCKETS - 1);
}

static uint64_t middle_of(size_t bucket)
{
    size_t shift = MAX(bucket >> LATENCY_PRECISION, 1) - 1;
    uint64_t leading_bits = bucket - (shift << LATENCY_PRECISION);
    return ((2 * leading_bits + 1) << shift) / 2;
}

void latency_record(struct latency *latency, int64_t nanoseconds)
{
    latency->buckets[bucket_of((uint64_t)nanoseconds)]++;
    latency->count++;
}

void latency_merge(struct latency *total, const struct latency *part)
{
    for (size_t i = 0; i < LATENCY_BUCKETS; i++)
        if (part->buckets[i])
            __atomic_fetch_add(&total->buckets[i], part->buckets[i], __ATOMIC_RELAXED);
    __atomic_fetch_add(&total->count, part->count, __ATOMIC_RELAXED);
}

double latency_percentile(const struct latency *latency, double percent)
{
    size_t bucket = 0;
    uint64_t seen = latency->buckets[0];
    while (100 * (double)seen < percent * (double)latency->count && bucket + 1 < LATENCY_BUCKETS)
        seen += latency->buckets[++bucket];
    return (double)middle_of(bucket) / MICROSECOND;
}
