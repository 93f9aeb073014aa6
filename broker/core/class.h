/* A class of clients: its limits, its counters, and the device arenas that it leases to them. */
#pragma once

#include "broker/core/request_stats.h"
#include "broker/resources/device_arena_pool.h"

struct client_class {
    const struct class_config *config;

    /* The engine's lock guards these, and which arenas are leased. */
    uint32_t connected;
    uint64_t turned_away; /* attempts to connect while it was full */
    struct request_stats stats;
    struct device_arena_pool device_arenas;
};
