/* Ordinary memory, on the host or the GPU, which a measuring process keeps until it exits. */
#pragma once

#include "shared/abi/public_types.h"

/* Makes the primary context of the GPU with this UUID current, which device memory needs. */
imux_status memory_use_gpu(const char *uuid, imux_error *error);

/* NULL until memory_use_gpu. Copies are queued on it. */
void *memory_stream(void);

/* Waits for the stream, if there is one. */
imux_status memory_synchronize(imux_error *error);

imux_status memory_allocate(imux_memory memory, size_t size, void **data, imux_error *error);

/* Gives `tensor` another size. Its `data`, NULL at first, is replaced only if it has to grow. */
imux_status memory_resize(imux_tensor *tensor, size_t size, imux_error *error);

/* Queues a copy into `to`, which is resized to fit. */
imux_status memory_transfer(imux_tensor *to, const imux_tensor *from, imux_error *error);

/* Writes the values of a workload's `input` into a tensor of that size, in either memory. */
imux_status memory_fill(imux_tensor *tensor, const imux_tensor *input, imux_error *error);

/* Gives the bytes of a tensor in either memory. A copy of a device tensor lasts until the next is made. */
imux_status memory_read(const imux_tensor *tensor, const void **data, imux_error *error);
