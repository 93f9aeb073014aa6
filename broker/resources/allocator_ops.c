#include "broker/resources/allocator_ops.h"

#include <stdlib.h>

#include "shared/gpu/vmm.h"
#include "shared/util/error.h"
#include "shared/util/pages.h"
#include "shared/util/util.h"

const char *resource_kind_name(enum resource_kind kind)
{
    static const char *const names[] = {
        [RESOURCE_PAGEABLE] = "pageable",       [RESOURCE_PINNED] = "pinned", [RESOURCE_DEVICE] = "device",
        [RESOURCE_DEVICE_VMM] = "device (VMM)", [RESOURCE_STREAM] = "stream", [RESOURCE_EVENT] = "event",
    };
    return (unsigned)kind <= RESOURCE_EVENT ? names[kind] : "unknown";
}

static CUresult acquire_from_driver(enum resource_kind kind, size_t size, void **handle)
{
    CUdeviceptr memory = 0;
    CUstream stream = NULL;
    CUevent event = NULL;
    CUresult result;
    switch (kind) {
    case RESOURCE_PINNED:
        return cuda.host_alloc(handle, size, 0);
    case RESOURCE_DEVICE:
        result = cuda.mem_alloc(&memory, size);
        *handle = (void *)memory;
        return result;
    case RESOURCE_STREAM:
        result = cuda.stream_create(&stream, CU_STREAM_NON_BLOCKING);
        *handle = stream;
        return result;
    default:
        result = cuda.event_create(&event, CU_EVENT_DISABLE_TIMING);
        *handle = event;
        return result;
    }
}

static CUresult release_to_driver(enum resource_kind kind, void *handle)
{
    switch (kind) {
    case RESOURCE_PINNED:
        return cuda.host_free(handle);
    case RESOURCE_DEVICE:
        return cuda.mem_free((CUdeviceptr)handle);
    case RESOURCE_STREAM:
        return cuda.stream_destroy(handle);
    default:
        return cuda.event_destroy(handle);
    }
}

static imux_status acquire_vmm(size_t size, void **handle, imux_error *error)
{
    CUdevice device;
    TRY(cuda_check(cuda.context_device(&device), "finding the GPU", error));
    struct vmm_mapping *mapping = malloc(sizeof *mapping);
    if (!mapping)
        return error_from_errno(error, "cannot allocate a mapping's record");
    imux_status status = vmm_create(mapping, device, size, error);
    if (status == IMUX_OK)
        *handle = mapping;
    else
        free(mapping);
    return status;
}

static imux_status acquire(void *context, enum resource_kind kind, size_t size, void **handle,
                           imux_error *error)
{
    (void)context;
    if (kind == RESOURCE_PAGEABLE)
        return pages_map(size, handle, error);
    /* The driver does not say what a failing call leaves in its output. */
    void *acquired = NULL;
    size_t free_bytes, total;
    imux_status status = kind == RESOURCE_DEVICE_VMM ? acquire_vmm(size, &acquired, error)
                                                     : cuda_check(acquire_from_driver(kind, size, &acquired),
                                                                  "the driver refused", error);
    if (status == IMUX_OK)
        *handle = acquired;
    if (status == IMUX_OUT_OF_MEMORY && kind != RESOURCE_PINNED &&
        cuda.mem_get_info(&free_bytes, &total) == CUDA_SUCCESS)
        error_add_context(error, "%zu MiB were asked for, and %zu of the GPU's %zu MiB are free",
                          align_up(size, MIB) / MIB, free_bytes / MIB, total / MIB);
    return status;
}

static imux_status release(void *context, enum resource_kind kind, size_t size, void *handle,
                           imux_error *error)
{
    (void)context;
    if (kind == RESOURCE_PAGEABLE) {
        pages_unmap(handle, size);
    } else if (kind == RESOURCE_DEVICE_VMM) {
        TRY(vmm_close(handle, error));
        free(handle);
    } else {
        TRY(cuda_check(release_to_driver(kind, handle), "the driver refused", error));
    }
    return IMUX_OK;
}

const struct allocator_ops system_allocator_ops = {.acquire = acquire, .release = release};
