/* One client's worth of device memory, with a resource manager of its own, so that it can be replaced alone.
 */
#pragma once

#include "broker/resources/manager.h"
#include "shared/gpu/vmm.h"

struct device_arena {
    struct resource_manager *manager;
    char *base;
    const struct vmm_mapping *vmm; /* NULL if it is exported through CUDA IPC */
    CUipcMemHandle handle;
    bool leased; /* until it has been zeroed again */
};

/* Its contents are undefined. After a failure nothing is held. */
imux_status device_arena_open(struct device_arena *arena, size_t size, bool as_vmm, struct fatal_latch *latch,
                              imux_error *error);

/* Gets the IPC handle, or tries out a descriptor. */
imux_status device_arena_export(struct device_arena *arena, imux_error *error);

/* No other process has it open. Accepts a zeroed struct. */
void device_arena_close(struct device_arena *arena);
