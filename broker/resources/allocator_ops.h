/* The one place where declared resources are acquired and released. Tests replace it to inject faults. */
#pragma once

#include "shared/abi/public_types.h"

/* The handle of VMM memory points to a struct vmm_mapping. */
enum resource_kind {
    RESOURCE_PAGEABLE,
    RESOURCE_PINNED,
    RESOURCE_DEVICE,
    RESOURCE_DEVICE_VMM,
    RESOURCE_STREAM,
    RESOURCE_EVENT
};

struct allocator_ops {
    /* `size` is 0 for streams and events. A handle that a failing call leaves behind is released. */
    imux_status (*acquire)(void *context, enum resource_kind kind, size_t size, void **handle,
                           imux_error *error);
    imux_status (*release)(void *context, enum resource_kind kind, size_t size, void *handle,
                           imux_error *error);
    void *context;
};

/*
 * Pageable memory is page-aligned, zeroed, and costs nothing until touched. The other kinds need the GPU's
 * context to be current. Streams are non-blocking, and events untimed.
 */
extern const struct allocator_ops system_allocator_ops;

const char *resource_kind_name(enum resource_kind kind);

static inline bool resource_is_memory(enum resource_kind kind)
{
    return kind != RESOURCE_STREAM && kind != RESOURCE_EVENT;
}
