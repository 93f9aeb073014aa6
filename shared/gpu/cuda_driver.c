#include "shared/gpu/cuda_driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

#include "shared/util/error.h"
#include "shared/util/text.h"

struct cuda_driver cuda;

static PFN_cuGetProcAddress_v12000 get_proc_address;
static void *_Atomic library;
static imux_error load_error;

void *cuda_function(const char *name, int version)
{
    void *function = NULL;
    CUresult result = get_proc_address(name, &function, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, NULL);
    return result == CUDA_SUCCESS ? function : NULL;
}

static imux_status resolve(void *field, const char *name, int version, imux_error *error)
{
    void *function = cuda_function(name, version);
    if (!function)
        return error_set(error, IMUX_UNSUPPORTED, "the CUDA driver lacks %s", name);
    memcpy(field, &function, sizeof function);
    return IMUX_OK;
}

static imux_status resolve_all(imux_error *error)
{
    get_proc_address = (PFN_cuGetProcAddress_v12000)dlsym(library, "cuGetProcAddress_v2");
    if (!get_proc_address)
        return error_set(error, IMUX_UNSUPPORTED, "the CUDA driver is older than 12.0");
#define CUDA_RESOLVE(field, name, version) TRY(resolve(&cuda.field, #name, version, error));
    CUDA_FUNCTIONS(CUDA_RESOLVE)
#undef CUDA_RESOLVE
    return IMUX_OK;
}

static void resolve_once(void)
{
    resolve_all(&load_error);
}

imux_status cuda_load(imux_error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    /* Opening is tried again, since it also fails for want of a descriptor. */
    void *opened = library ?: dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!opened)
        return error_set(error, IMUX_UNSUPPORTED, "no CUDA driver: %s", dlerror());
    library = opened;
    pthread_once(&once, resolve_once);
    if (load_error.status != IMUX_OK)
        return error_copy(error, &load_error);
    CUresult result = cuda.init(0);
    if (result == CUDA_ERROR_NO_DEVICE || result == CUDA_ERROR_STUB_LIBRARY)
        return error_set(error, IMUX_UNSUPPORTED, "the CUDA driver finds no GPU");
    if (result == CUDA_ERROR_NOT_INITIALIZED)
        return error_set(error, IMUX_UNSUPPORTED,
                         "CUDA cannot be used in the fork of a process that used it");
    return cuda_check(result, "initializing CUDA", error);
}

static bool is_sticky(CUresult result)
{
    switch (result) {
    case CUDA_ERROR_ECC_UNCORRECTABLE:
    case CUDA_ERROR_NVLINK_UNCORRECTABLE:
    case CUDA_ERROR_CONTAINED:
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_LAUNCH_FAILED:
    case CUDA_ERROR_TENSOR_MEMORY_LEAK:
    case CUDA_ERROR_MPS_CLIENT_TERMINATED:
    case CUDA_ERROR_EXTERNAL_DEVICE:
    case CUDA_ERROR_UNKNOWN:
        return true;
    default:
        return false;
    }
}

imux_status cuda_check(CUresult result, const char *action, imux_error *error)
{
    if (result == CUDA_SUCCESS)
        return IMUX_OK;
    const char *name = NULL;
    cuda.get_error_name(result, &name);
    imux_status status = result == CUDA_ERROR_OUT_OF_MEMORY ? IMUX_OUT_OF_MEMORY : IMUX_CUDA_ERROR;
    error_write(error, status, "%s: %s (%d)", action, name ? name : "CUDA error", (int)result);
    if (error)
        error->fatal = is_sticky(result);
    return status;
}

imux_status cuda_copy(void *to, imux_memory to_memory, const void *from, imux_memory from_memory, size_t size,
                      CUstream stream, imux_error *error)
{
    if (size == 0)
        return IMUX_OK;
    if (to_memory == IMUX_HOST && from_memory == IMUX_HOST) {
        memmove(to, from, size);
        return IMUX_OK;
    }
    if (to_memory == IMUX_HOST)
        return cuda_check(cuda.copy_to_host(to, (CUdeviceptr)from, size, stream), "copying from the device",
                          error);
    if (from_memory == IMUX_HOST)
        return cuda_check(cuda.copy_to_device((CUdeviceptr)to, from, size, stream), "copying to the device",
                          error);
    return cuda_check(cuda.copy_on_device((CUdeviceptr)to, (CUdeviceptr)from, size, stream),
                      "copying on the device", error);
}

struct cuda_uuid_text cuda_uuid_text(const CUuuid *uuid)
{
    struct cuda_uuid_text out = {"GPU"};
    for (size_t i = 0; i < sizeof uuid->bytes; i++) {
        bool starts_group = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
        text_append(out.text, sizeof out.text, "%s%02x", starts_group ? "-" : "", (uint8_t)uuid->bytes[i]);
    }
    return out;
}

imux_status cuda_find_device(const char *wanted, CUdevice *device, imux_error *error)
{
    char seen[IMUX_MAX_MESSAGE] = "";
    int count = 0;
    TRY(cuda_check(cuda.device_get_count(&count), "counting GPUs", error));
    for (int ordinal = 0; ordinal < count; ordinal++) {
        CUuuid uuid;
        TRY(cuda_check(cuda.device_get(device, ordinal), "finding a GPU", error));
        TRY(cuda_check(cuda.device_get_uuid(&uuid, *device), "reading a GPU's UUID", error));
        if (strcmp(cuda_uuid_text(&uuid).text, wanted) == 0)
            return IMUX_OK;
        text_append(seen, sizeof seen, "%s%s", ordinal ? ", " : "", cuda_uuid_text(&uuid).text);
    }
    return error_set(error, IMUX_UNSUPPORTED, "the broker uses %s, but this process sees only %s", wanted,
                     seen);
}
