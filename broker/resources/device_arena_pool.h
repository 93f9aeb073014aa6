/* The device arenas that a class of clients declares, each of which is leased to one client at a time. */
#pragma once

#include "broker/resources/device.h"
#include "broker/resources/device_arena.h"
#include "shared/protocol/wire.h"

/* Only the leases change once it is open. */
struct device_arena_pool {
    const struct class_config *config;
    const struct device *device;
    struct resource_manager *manager;
    struct wire_arena layout;
    struct device_arena *arenas;
    uint32_t count, leased;
    imux_error export_error; /* not IMUX_OK where neither CUDA IPC nor VMM works */
    CUstream stream;
    CUevent event;
};

/* The size of a device arena whose class gives none. */
imux_status device_arena_pool_default_size(const struct config *config, const struct device *device,
                                           size_t *size, imux_error *error);

/* Allocates, zeroes and exports the arenas. Call device_arena_pool_close whatever it returns. */
imux_status device_arena_pool_open(struct device_arena_pool *pool, const struct class_config *config,
                                   const struct device *device, size_t default_arena_size,
                                   struct fatal_latch *latch, imux_error *error);

/* Leaves leased arenas alone, since freeing memory that another process has open is undefined. */
void device_arena_pool_close(struct device_arena_pool *pool);

/* These two make no call to the driver. An arena is zeroed before it is taken back. */
imux_status device_arena_pool_lease(struct device_arena_pool *pool, struct device_arena **arena,
                                    imux_error *error);
void device_arena_pool_take_back(struct device_arena_pool *pool, struct device_arena *arena);

/* Waits for the GPU. One thread at a time may call it. */
imux_status device_arena_pool_zero(const struct device_arena_pool *pool, const struct device_arena *arena,
                                   imux_error *error);
