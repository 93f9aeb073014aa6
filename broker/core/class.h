/* A class of clients: its limits, and the device arenas that it declares and leases to them. */
#pragma once

#include "broker/core/request_stats.h"
#include "broker/resources/device.h"
#include "broker/resources/device_arena.h"

/* `connected`, `stats` and the leases change under the engine's lock; the rest is fixed once it is open. */
struct client_class {
    const struct class_config *config;
    const struct device *device;
    struct resource_manager *manager;
    struct wire_arena device_layout;
    struct device_arena *arenas;
    uint32_t arena_count;
    imux_error export_error; /* not IMUX_OK where neither way works */
    CUstream stream;
    CUevent event;
    uint32_t connected, leased;
    uint64_t turned_away; /* attempts to connect while it was full */
    struct request_stats stats;
};

/* The size of a device arena whose class gives none. */
imux_status class_default_arena_size(const struct config *config, const struct device *device, size_t *size,
                                     imux_error *error);

/* Allocates, zeroes and exports its device arenas. Call class_close whatever it returns. */
imux_status class_open(struct client_class *class, const struct class_config *config,
                       const struct device *device, size_t default_arena_size, struct fatal_latch *latch,
                       imux_error *error);

/* Leaves leased arenas alone: freeing memory that another process has open is undefined. Accepts a zeroed
 * struct. */
void class_close(struct client_class *class);

imux_status class_lease(struct client_class *class, struct device_arena **arena, imux_error *error);

/* Slow, and for the janitor alone. It needs no lock. */
imux_status class_zero(const struct client_class *class, const struct device_arena *arena, imux_error *error);

/* The arena has been zeroed. */
void class_take_back(struct client_class *class, struct device_arena *arena);
