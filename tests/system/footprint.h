/* What clients cost the broker's process, to compare before and after. */
#pragma once

#include "tests/support/system.h"

struct footprint {
    int descriptors, arenas;
};

static inline struct footprint broker_footprint(void)
{
    return (struct footprint){process_descriptors(broker_pid, ""), process_mappings(broker_pid, ARENA_NAME)};
}

static inline bool broker_is_within(struct footprint baseline)
{
    struct footprint now = broker_footprint();
    return now.descriptors <= baseline.descriptors && now.arenas == baseline.arenas;
}

/* The broker may still have the latest report's connection open, so the least of many looks counts. */
static inline struct footprint resting_footprint(void)
{
    struct footprint least = broker_footprint();
    for (int look = 0; look < 30; look++, usleep(1000))
        least.descriptors = MIN(least.descriptors, broker_footprint().descriptors);
    return least;
}
