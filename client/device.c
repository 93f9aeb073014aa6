#include "client/device.h"

#include "shared/util/error.h"

imux_status device_context_enter(const struct device_context *device, imux_error *error)
{
    return cuda_check(cuda.context_push(device->context), "using the GPU's context", error);
}

void device_context_leave(void)
{
    CUcontext popped;
    cuda.context_pop(&popped);
}

static imux_status import(struct device_context *device, const struct wire_lease *lease, int file,
                          char **base, imux_error *error)
{
    CUipcMemHandle handle;
    CUdeviceptr address = 0;
    memcpy(handle.reserved, lease->ipc_handle, sizeof handle.reserved);
    TRY(device_context_enter(device, error));
    imux_status status =
        file >= 0 ? vmm_import(&device->vmm, device->handle, file, wire_arena_size(&lease->arena), error)
                  : cuda_check(cuda.ipc_open(&address, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS),
                               "opening the device arena through CUDA IPC", error);
    device_context_leave();
    *base = (char *)(file >= 0 ? device->vmm.address : address);
    return status;
}

imux_status device_context_open(struct device_context *device, const struct wire_lease *lease, int file,
                                char **base, imux_error *error)
{
    CUuuid uuid;
    memcpy(uuid.bytes, lease->device_uuid, sizeof uuid.bytes);
    TRY(cuda_find_device(cuda_uuid_text(&uuid).text, &device->handle, error));
    TRY(cuda_check(cuda.primary_retain(&device->context, device->handle), "opening the GPU's context",
                   error));
    imux_status status = import(device, lease, file, base, error);
    if (status != IMUX_OK)
        cuda.primary_release(device->handle);
    return status;
}

bool device_context_close(struct device_context *device, char *base)
{
    if (device_context_enter(device, NULL) != IMUX_OK)
        return false;
    /* Closing an IPC handle waits for the process's kernels, and unmapping does not. */
    bool closed = device->vmm.address
                      ? cuda.context_synchronize() == CUDA_SUCCESS && vmm_close(&device->vmm, NULL) == IMUX_OK
                      : cuda.ipc_close((CUdeviceptr)base) == CUDA_SUCCESS;
    device_context_leave();
    cuda.primary_release(device->handle);
    return closed;
}

/* The legacy stream also waits for what the user has queued on any blocking stream. */
imux_status device_context_copy(const struct device_context *device, void *to, imux_memory to_memory,
                                const imux_tensor *from, imux_error *error)
{
    if (from->size == 0 || (to_memory == IMUX_HOST && from->memory == IMUX_HOST))
        return cuda_copy(to, to_memory, from->data, from->memory, from->size, NULL, error);
    TRY(device_context_enter(device, error));
    imux_status status = cuda_copy(to, to_memory, from->data, from->memory, from->size, NULL, error);
    if (status == IMUX_OK)
        status = cuda_check(cuda.stream_synchronize(NULL), "waiting for a copy", error);
    device_context_leave();
    return status;
}

static imux_status export(CUdeviceptr address, size_t size, struct wire_control_request *loan, size_t *offset,
                          imux_error *error)
{
    CUdeviceptr base;
    size_t whole;
    CUipcMemHandle handle;
    TRY(cuda_check(cuda.address_range(&base, &whole, address), "finding the allocation to lend", error));
    *offset = address - base;
    if (size > whole - *offset)
        return error_set(error, IMUX_INVALID_ARGUMENT,
                         "%zu bytes at offset %zu reach beyond their allocation of %zu", size, *offset,
                         whole);
    TRY(cuda_check(cuda.ipc_export(&handle, base), "exporting the allocation to lend", error));
    memcpy(loan->ipc_handle, handle.reserved, sizeof loan->ipc_handle);
    return IMUX_OK;
}

/* It goes by the context that owns the memory, so that lending needs no device arena. */
imux_status device_export(const void *data, size_t size, struct wire_control_request *loan, size_t *offset,
                          imux_error *error)
{
    struct device_context owner = {.context = NULL};
    TRY(cuda_load(error));
    TRY(cuda_check(cuda.pointer_attribute(&owner.context, CU_POINTER_ATTRIBUTE_CONTEXT, (CUdeviceptr)data),
                   "finding the allocation to lend", error));
    TRY(device_context_enter(&owner, error));
    imux_status status = export((CUdeviceptr)data, size, loan, offset, error);
    device_context_leave();
    return status;
}

imux_status device_await_stream(const struct device_context *device, CUstream stream, imux_error *error)
{
    TRY(device ? device_context_enter(device, error) : cuda_load(error));
    imux_status status =
        cuda_check(cuda.stream_synchronize(stream), "waiting for the request's stream", error);
    if (device)
        device_context_leave();
    return status;
}
