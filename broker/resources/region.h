/*
 * Memory that a client has lent: a file's pages, read-only, or its CUDA allocation. Only the reclaimer maps
 * and unmaps. A file cannot be kept from shrinking, so a read past its end finds zeros, and marks the region
 * damaged.
 */
#pragma once

#include <stdatomic.h>

#include "shared/gpu/cuda_driver.h"

struct region {
    char *_Atomic base; /* NULL while the record is free */
    _Atomic size_t size;
    imux_memory memory;
    atomic_bool is_damaged;
};

/* `file` stays the caller's. */
imux_status region_map_file(int file, size_t size, struct region **region, imux_error *error);

/* The GPU's context is current. */
imux_status region_open_device(const CUipcMemHandle *handle, struct region **region, imux_error *error);

/* Nothing reads it any more. */
imux_status region_close(struct region *region, imux_error *error);
