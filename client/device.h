/* The client's use of CUDA. It pushes a context for each call, and leaves the thread's as it was. */
#pragma once

#include "shared/gpu/vmm.h"
#include "shared/protocol/wire.h"

struct device_context {
    CUdevice handle;
    CUcontext context;
    struct vmm_mapping vmm; /* if the arena came as a descriptor */
};

/* Finds the broker's GPU by its UUID, and maps the leased arena: from `file`, or if that is -1 through CUDA
 * IPC. The driver is loaded. */
imux_status device_context_open(struct device_context *device, const struct wire_lease *lease, int file,
                                char **base, imux_error *error);

imux_status device_context_enter(const struct device_context *device, imux_error *error);
void device_context_leave(void);

/* False if the arena may still be mapped. */
bool device_context_close(struct device_context *device, char *base);

/* Copies `from->size` bytes and waits. Between two host tensors it uses nothing of `device`. */
imux_status device_context_copy(const struct device_context *device, void *to, imux_memory to_memory,
                                const imux_tensor *from, imux_error *error);

/* Fills in the handle of the user's allocation that holds `size` bytes at `data`, and their offset in it. */
imux_status device_export(const void *data, size_t size, struct wire_control_request *loan, size_t *offset,
                          imux_error *error);

/* The default stream is the context's of `device`, or if that is NULL, the calling thread's. */
imux_status device_await_stream(const struct device_context *device, CUstream stream, imux_error *error);
