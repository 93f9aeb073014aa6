/* The user's libtorch, loaded on demand, through the part of its C interface that compiled models use too. */
#pragma once

#include "shared/util/error.h"

typedef struct torch_tensor torch_tensor;

struct torch_device {
    imux_memory memory;
    int32_t index; /* the GPU's ordinal, or -1 */
};

/*
 * Call it before any thread starts or runtime loads, if a package is to be served. `folder` holds
 * libtorch.so. NULL stands for $INFERMUX_LIBTORCH, and then for the library path.
 */
void torch_configure(const char *folder);

/* Loads libtorch once, and checks that it suits a package which that version compiled for that memory. */
imux_status torch_load(const char *version, imux_memory memory, imux_error *error);

/* Fills a table of function pointers, in the order of `names`. */
imux_status torch_find_functions(void *library, const char *const *names, size_t count, void *table,
                                 imux_error *error);

/* Both libtorch and compiled models return 0, or print their reason and return 1. */
static inline imux_status torch_check(int32_t result, const char *action, imux_error *error)
{
    if (result == 0)
        return IMUX_OK;
    return error_set(error, IMUX_EXECUTION_FAILED, "PyTorch failed to %s; the broker's log has its reason",
                     action);
}

/* Sets how many threads the calling thread's operators use. */
void torch_use_threads(int count);

/* Makes this thread's operators queue on `stream` until torch_leave_stream. On the CPU they do nothing. */
imux_status torch_enter_stream(struct torch_device device, void *stream, void **guard, imux_error *error);
void torch_leave_stream(void *guard);

/* A tensor over memory that stays the caller's. */
imux_status torch_wrap(const imux_tensor *tensor, struct torch_device device, torch_tensor **wrapped,
                       imux_error *error);

/* A tensor with the type and shape of `like`, and undefined contents. NULL `strides` are row-major. */
imux_status torch_allocate(const imux_tensor *like, const int64_t *strides, struct torch_device device,
                           torch_tensor **allocated, imux_error *error);

imux_status torch_zero(torch_tensor *tensor, imux_error *error);

/* Between any layouts. A copy within the GPU is only queued. */
imux_status torch_copy(torch_tensor *to, torch_tensor *from, imux_error *error);

/* Fills in the shape and size of a tensor whose `dtype` it checks. `data` is NULL unless it is row-major. */
imux_status torch_describe(torch_tensor *tensor, imux_tensor *described, imux_error *error);

/* Deletes each tensor once, however many of the slots hold it, and leaves them NULL. */
void torch_delete(torch_tensor **tensors, size_t count);
