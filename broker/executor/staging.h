/* An instance's private memory, in the memory type that its model runs in, and the stream that fills it. */
#pragma once

#include "broker/executor/bounce.h"
#include "broker/resources/pins.h"

struct staging {
    imux_memory memory;
    char *base; /* declared memory, of `base_size` bytes. On the host, what does not fit there goes to the
                   heap. */
    size_t base_size, capacity, used;
    struct staging_spill *spills; /* the latest first */
    CUstream stream;              /* NULL without a GPU, like `event` */
    CUevent event;
    struct bounce *bounce; /* a GPU model's only */
    struct pins *pins;     /* of the client whose tensors are being copied, or NULL */
    bool is_busy;          /* work may be queued on the stream */
};

/* Room for a tensor, until it is wound back. */
imux_status staging_take(struct staging *staging, const char *name, size_t size, void **data,
                         imux_error *error);

/* Frees what has been taken since `used` had this value. */
void staging_rewind(struct staging *staging, size_t used);

bool staging_holds(const struct staging *staging, const void *data);

/* A copy that touches the device is complete only after staging_settle. */
imux_status staging_copy(struct staging *staging, void *to, imux_memory to_memory, const void *from,
                         imux_memory from_memory, size_t size, imux_error *error);

/* Zeroes what staging_take gave. On the device, that is queued as a copy is. */
imux_status staging_clear(struct staging *staging, void *data, size_t size, imux_error *error);

/* Puts the copies so far ahead of whatever is queued on the stream next. */
imux_status staging_flush(struct staging *staging, imux_error *error);

imux_status staging_settle(struct staging *staging, imux_error *error);
