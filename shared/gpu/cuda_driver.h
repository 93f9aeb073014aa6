/* The CUDA driver, loaded on demand, so that the same binaries run with and without a GPU. */
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

#include "shared/abi/public_types.h"

/* Each function is asked for by the version of its typedef, since newer versions change signatures. */
#define CUDA_FUNCTIONS(X)                                                                                    \
    X(get_error_name, cuGetErrorName, 6000)                                                                  \
    X(init, cuInit, 2000)                                                                                    \
    X(device_get_count, cuDeviceGetCount, 2000)                                                              \
    X(device_get, cuDeviceGet, 2000)                                                                         \
    X(device_get_name, cuDeviceGetName, 2000)                                                                \
    X(device_get_uuid, cuDeviceGetUuid, 11040)                                                               \
    X(primary_retain, cuDevicePrimaryCtxRetain, 7000)                                                        \
    X(primary_release, cuDevicePrimaryCtxRelease, 11000)                                                     \
    X(context_device, cuCtxGetDevice, 2000)                                                                  \
    X(context_synchronize, cuCtxSynchronize, 2000)                                                           \
    X(context_set, cuCtxSetCurrent, 4000)                                                                    \
    X(context_push, cuCtxPushCurrent, 4000)                                                                  \
    X(context_pop, cuCtxPopCurrent, 4000)                                                                    \
    X(mem_get_info, cuMemGetInfo, 3020)                                                                      \
    X(mem_alloc, cuMemAlloc, 3020)                                                                           \
    X(mem_free, cuMemFree, 3020)                                                                             \
    X(address_range, cuMemGetAddressRange, 3020)                                                             \
    X(pointer_attribute, cuPointerGetAttribute, 4000)                                                        \
    X(host_alloc, cuMemHostAlloc, 2020)                                                                      \
    X(host_free, cuMemFreeHost, 2000)                                                                        \
    X(host_register, cuMemHostRegister, 6050)                                                                \
    X(host_unregister, cuMemHostUnregister, 4000)                                                            \
    X(copy_to_device, cuMemcpyHtoDAsync, 3020)                                                               \
    X(copy_to_host, cuMemcpyDtoHAsync, 3020)                                                                 \
    X(copy_on_device, cuMemcpyDtoDAsync, 3020)                                                               \
    X(set_bytes, cuMemsetD8Async, 3020)                                                                      \
    X(stream_create, cuStreamCreate, 2000)                                                                   \
    X(stream_destroy, cuStreamDestroy, 4000)                                                                 \
    X(stream_synchronize, cuStreamSynchronize, 2000)                                                         \
    X(event_create, cuEventCreate, 2000)                                                                     \
    X(event_destroy, cuEventDestroy, 4000)                                                                   \
    X(event_record, cuEventRecord, 2000)                                                                     \
    X(event_query, cuEventQuery, 2000)                                                                       \
    X(event_synchronize, cuEventSynchronize, 2000)                                                           \
    X(vmm_granularity, cuMemGetAllocationGranularity, 10020)                                                 \
    X(vmm_create, cuMemCreate, 10020)                                                                        \
    X(vmm_release, cuMemRelease, 10020)                                                                      \
    X(vmm_export, cuMemExportToShareableHandle, 10020)                                                       \
    X(vmm_import, cuMemImportFromShareableHandle, 10020)                                                     \
    X(vmm_reserve, cuMemAddressReserve, 10020)                                                               \
    X(vmm_unreserve, cuMemAddressFree, 10020)                                                                \
    X(vmm_map, cuMemMap, 10020)                                                                              \
    X(vmm_unmap, cuMemUnmap, 10020)                                                                          \
    X(vmm_set_access, cuMemSetAccess, 10020)                                                                 \
    X(ipc_export, cuIpcGetMemHandle, 4010)                                                                   \
    X(ipc_open, cuIpcOpenMemHandle, 11000)                                                                   \
    X(ipc_close, cuIpcCloseMemHandle, 4010)

struct cuda_driver {
#define CUDA_FIELD(field, name, version) PFN_##name##_v##version field;
    CUDA_FUNCTIONS(CUDA_FIELD)
#undef CUDA_FIELD
};

/* Valid once cuda_load has succeeded. */
extern struct cuda_driver cuda;

/* Loads and initializes the driver. Safe to repeat, from any thread. IMUX_UNSUPPORTED if there is no GPU. */
imux_status cuda_load(imux_error *error);

/* Any other driver function, or NULL. */
void *cuda_function(const char *name, int version);

/* Translates a result. Only sticky errors are fatal; running out of memory is not. */
imux_status cuda_check(CUresult result, const char *action, imux_error *error);

/* Queues a copy on `stream`, unless both sides are host memory, which needs no driver. */
imux_status cuda_copy(void *to, imux_memory to_memory, const void *from, imux_memory from_memory, size_t size,
                      CUstream stream, imux_error *error);

struct cuda_uuid_text {
    char text[sizeof "GPU-00000000-0000-0000-0000-000000000000"];
};

/* As nvidia-smi prints it. */
struct cuda_uuid_text cuda_uuid_text(const CUuuid *uuid);

/* Finds the broker's GPU by that text. Ordinals differ between processes, and between containers. */
imux_status cuda_find_device(const char *wanted, CUdevice *device, imux_error *error);
