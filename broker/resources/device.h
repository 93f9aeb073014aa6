/* The GPU that the broker owns, through its primary context. */
#pragma once

#include "broker/config/config.h"
#include "shared/gpu/cuda_driver.h"

struct device {
    CUcontext context; /* NULL if the broker has no GPU */
    CUdevice handle;
    int ordinal;
    enum export_choice export;
    CUuuid uuid;
    char name[128];
    imux_error absence; /* why it has none */
};

/* With DEVICE_AUTO a machine that has no usable GPU is no failure. Leaves the context current. */
imux_status device_open(struct device *device, const struct config *config, imux_error *error);

/* Makes the context, if any, current in the calling thread, which must do so before it uses the GPU. */
imux_status device_enter(const struct device *device, imux_error *error);

/* Waits for a stream's work through an event of the same owner. */
imux_status device_wait(CUstream stream, CUevent event, imux_error *error);

void device_close(struct device *device);
