#include "shared/gpu/vmm.h"

#include "shared/util/error.h"
#include "shared/util/util.h"

static CUmemLocation location_of(CUdevice device)
{
    return (CUmemLocation){.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device};
}

static CUmemAllocationProp properties_of(CUdevice device)
{
    return (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                 .location = location_of(device)};
}

static imux_status measure(struct vmm_mapping *mapping, CUdevice device, size_t size, imux_error *error)
{
    CUmemAllocationProp properties = properties_of(device);
    size_t grain = 1;
    TRY(cuda_check(cuda.vmm_granularity(&grain, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM),
                   "asking for VMM's granularity", error));
    *mapping = (struct vmm_mapping){.size = align_up(size, grain)};
    return IMUX_OK;
}

static CUresult map_at(const struct vmm_mapping *mapping, CUdeviceptr address, CUdevice device)
{
    CUmemAccessDesc access = {location_of(device), CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUresult result = cuda.vmm_map(address, mapping->size, 0, mapping->handle, 0);
    if (result == CUDA_SUCCESS &&
        (result = cuda.vmm_set_access(address, mapping->size, &access, 1)) != CUDA_SUCCESS)
        cuda.vmm_unmap(address, mapping->size);
    return result;
}

/* Releases the handle if it fails. */
static imux_status map(struct vmm_mapping *mapping, CUdevice device, imux_error *error)
{
    CUdeviceptr address;
    CUresult result = cuda.vmm_reserve(&address, mapping->size, 0, 0, 0);
    if (result == CUDA_SUCCESS && (result = map_at(mapping, address, device)) != CUDA_SUCCESS)
        cuda.vmm_unreserve(address, mapping->size);
    if (result == CUDA_SUCCESS)
        mapping->address = address;
    else
        cuda.vmm_release(mapping->handle);
    return cuda_check(result, "mapping VMM memory", error);
}

imux_status vmm_create(struct vmm_mapping *mapping, CUdevice device, size_t size, imux_error *error)
{
    CUmemAllocationProp properties = properties_of(device);
    TRY(measure(mapping, device, size, error));
    TRY(cuda_check(cuda.vmm_create(&mapping->handle, mapping->size, &properties, 0), "creating VMM memory",
                   error));
    return map(mapping, device, error);
}

imux_status vmm_import(struct vmm_mapping *mapping, CUdevice device, int file, size_t size, imux_error *error)
{
    TRY(measure(mapping, device, size, error));
    TRY(cuda_check(
        cuda.vmm_import(&mapping->handle, (void *)(uintptr_t)file, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR),
        "importing a VMM descriptor", error));
    return map(mapping, device, error);
}

imux_status vmm_export(const struct vmm_mapping *mapping, int *file, imux_error *error)
{
    return cuda_check(cuda.vmm_export(file, mapping->handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0),
                      "exporting a VMM descriptor", error);
}

imux_status vmm_close(struct vmm_mapping *mapping, imux_error *error)
{
    static const char action[] = "unmapping VMM memory";
    TRY(cuda_check(cuda.vmm_unmap(mapping->address, mapping->size), action, error));
    TRY(cuda_check(cuda.vmm_unreserve(mapping->address, mapping->size), action, error));
    mapping->address = 0;
    return cuda_check(cuda.vmm_release(mapping->handle), action, error);
}
