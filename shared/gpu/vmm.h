/*
 * Device memory that travels as a descriptor, for where CUDA IPC does not work. It lives until every mapping
 * and descriptor of it is gone. The GPU's context is current in all calls.
 */
#pragma once

#include "shared/gpu/cuda_driver.h"

struct vmm_mapping {
    CUdeviceptr address; /* 0 if nothing is mapped */
    size_t size;         /* rounded up to the driver's granularity */
    CUmemGenericAllocationHandle handle;
};

/* After a failure of these two, nothing is held. */
imux_status vmm_create(struct vmm_mapping *mapping, CUdevice device, size_t size, imux_error *error);
imux_status vmm_import(struct vmm_mapping *mapping, CUdevice device, int file, size_t size,
                       imux_error *error);

imux_status vmm_export(const struct vmm_mapping *mapping, int *file, imux_error *error);

/* Unlike freeing, it does not wait for work that is queued on the memory. */
imux_status vmm_close(struct vmm_mapping *mapping, imux_error *error);
