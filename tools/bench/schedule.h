/* When one client makes its calls, and how long they took. Times are clock_now's. */
#pragma once

#include "shared/util/clock.h"
#include "tools/common/latency.h"

struct span {
    int64_t first_start, last_end;
};

/* Calls go on until `end`. Those that begin before `start` are left out of `latency`, which gets one at
 * least. */
struct schedule {
    int64_t start, end;
    int64_t due, period; /* of the next call, and between calls; a period of 0 is back to back */
    size_t turn;         /* of the next call; it grows without wrapping around */
    uint64_t call_count;
    struct span span; /* of all calls */
    struct latency latency;
};

static inline void schedule_record(struct schedule *schedule, int64_t before, int64_t after)
{
    schedule->due += schedule->period;
    schedule->turn++;
    if (schedule->call_count++ == 0)
        schedule->span.first_start = before;
    schedule->span.last_end = after;
    if (before >= schedule->start)
        latency_record(&schedule->latency, after - before);
}
