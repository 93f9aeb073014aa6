#include "tools/bench/memory.h"

#include <stdlib.h>
#include <string.h>

#include "shared/gpu/cuda_driver.h"
#include "shared/util/error.h"
#include "shared/util/util.h"
#include "tools/bench/workload.h"

static CUstream stream;

imux_status memory_use_gpu(const char *uuid, imux_error *error)
{
    CUdevice device;
    CUcontext context;
    TRY(cuda_load(error));
    TRY(cuda_find_device(uuid, &device, error));
    TRY(cuda_check(cuda.primary_retain(&context, device), "opening the GPU", error));
    TRY(cuda_check(cuda.context_set(context), "opening the GPU", error));
    return cuda_check(cuda.stream_create(&stream, CU_STREAM_NON_BLOCKING), "creating a stream", error);
}

void *memory_stream(void)
{
    return stream;
}

imux_status memory_synchronize(imux_error *error)
{
    return stream ? cuda_check(cuda.stream_synchronize(stream), "waiting for the GPU", error) : IMUX_OK;
}

imux_status memory_allocate(imux_memory memory, size_t size, void **data, imux_error *error)
{
    size = align_up(MAX(size, 1), CACHE_LINE);
    if (memory == IMUX_HOST) {
        *data = aligned_alloc(CACHE_LINE, size);
        return *data ? IMUX_OK : error_from_errno(error, "cannot allocate %zu bytes", size);
    }
    CUdeviceptr pointer;
    TRY(cuda_check(cuda.mem_alloc(&pointer, size), "allocating device memory", error));
    *data = (void *)pointer;
    return IMUX_OK;
}

imux_status memory_resize(imux_tensor *tensor, size_t size, imux_error *error)
{
    bool fits = tensor->data && size <= tensor->size;
    tensor->size = size;
    if (fits)
        return IMUX_OK;
    if (tensor->memory == IMUX_HOST)
        free(tensor->data);
    else if (tensor->data)
        cuda.mem_free((CUdeviceptr)tensor->data);
    return memory_allocate(tensor->memory, size, &tensor->data, error);
}

imux_status memory_transfer(imux_tensor *to, const imux_tensor *from, imux_error *error)
{
    TRY(memory_resize(to, from->size, error));
    return cuda_copy(to->data, to->memory, from->data, from->memory, from->size, stream, error);
}

/* Device tensors are written and read through it. */
static imux_tensor scratch = {.memory = IMUX_HOST};

imux_status memory_fill(imux_tensor *tensor, const imux_tensor *input, imux_error *error)
{
    if (tensor->memory == IMUX_HOST) {
        workload_fill(input, tensor->data);
        return IMUX_OK;
    }
    TRY(memory_resize(&scratch, tensor->size, error));
    workload_fill(input, scratch.data);
    TRY(cuda_copy(tensor->data, IMUX_DEVICE, scratch.data, IMUX_HOST, scratch.size, stream, error));
    return memory_synchronize(error);
}

imux_status memory_read(const imux_tensor *tensor, const void **data, imux_error *error)
{
    if (tensor->memory == IMUX_DEVICE) {
        TRY(memory_transfer(&scratch, tensor, error));
        TRY(memory_synchronize(error));
        tensor = &scratch;
    }
    *data = tensor->data;
    return IMUX_OK;
}
