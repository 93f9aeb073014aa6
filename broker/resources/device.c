#include "broker/resources/device.h"

#include "shared/util/error.h"
#include "shared/util/log.h"

static imux_status identify(struct device *device, imux_error *error)
{
    int count = 0;
    TRY(cuda_check(cuda.device_get_count(&count), "counting GPUs", error));
    if (device->ordinal >= count)
        return error_set(error, IMUX_NOT_FOUND, "there is no cuda:%d among the %d GPUs in sight",
                         device->ordinal, count);
    TRY(cuda_check(cuda.device_get(&device->handle, device->ordinal), "finding the GPU", error));
    TRY(cuda_check(cuda.device_get_name(device->name, sizeof device->name, device->handle),
                   "reading the GPU's name", error));
    return cuda_check(cuda.device_get_uuid(&device->uuid, device->handle), "reading the GPU's UUID", error);
}

static imux_status acquire(struct device *device, imux_error *error)
{
    TRY(cuda_load(error));
    TRY(identify(device, error));
    CUcontext context;
    TRY(cuda_check(cuda.primary_retain(&context, device->handle), "opening the GPU's context", error));
    device->context = context;
    return IMUX_OK;
}

imux_status device_open(struct device *device, const struct config *config, imux_error *error)
{
    *device = (struct device){.ordinal = config->device_ordinal, .export = config->device_export};
    if (config->device == DEVICE_CPU) {
        error_write(&device->absence, IMUX_UNSUPPORTED, "its device is set to cpu");
        return IMUX_OK;
    }
    imux_status status = acquire(device, &device->absence);
    if (status != IMUX_OK && config->device == DEVICE_CUDA) {
        error_add_context(&device->absence, "device cuda");
        return error_copy(error, &device->absence);
    }
    if (status != IMUX_OK && status != IMUX_UNSUPPORTED)
        log_line("serving without the GPU: %s", device->absence.message);
    return device_enter(device, error);
}

imux_status device_enter(const struct device *device, imux_error *error)
{
    static _Thread_local CUcontext current;
    if (current != device->context)
        TRY(cuda_check(cuda.context_set(device->context), "using the GPU's context", error));
    current = device->context;
    return IMUX_OK;
}

imux_status device_wait(CUstream stream, CUevent event, imux_error *error)
{
    TRY(cuda_check(cuda.event_record(event, stream), "recording an event", error));
    return cuda_check(cuda.event_synchronize(event), "waiting for the GPU", error);
}

void device_close(struct device *device)
{
    if (!device->context)
        return;
    cuda.context_set(NULL);
    cuda.primary_release(device->handle);
    device->context = NULL;
}
