/*
 * Carries transfers between pageable memory and the device through two pinned halves: one is filled or
 * emptied while the other's copy runs. Transfers that adjoin on the device, such as a batch's rows, become
 * one copy.
 */
#pragma once

#include "shared/gpu/cuda_driver.h"

enum { BOUNCE_HALF_SIZE = 2 << 20, BOUNCE_DELIVERIES = 128 };

/* Bytes that go to their pageable destination once they have arrived. */
struct bounce_delivery {
    void *to;
    uint32_t offset, size;
};

struct bounce_half {
    char *bytes;
    CUevent copied;
    size_t delivery_count;
    struct bounce_delivery deliveries[BOUNCE_DELIVERIES];
};

struct bounce {
    CUstream stream;
    struct bounce_half halves[2];
    size_t current, used;

    /* The copy that is not yet queued, which ends at `used`. */
    char *pending_device;
    size_t pending_size;
    bool pending_is_upload;
};

/* `from` has been read when it returns. */
imux_status bounce_upload(struct bounce *bounce, void *to, const void *from, size_t size, imux_error *error);

/* `to` is written by bounce_finish at the latest. */
imux_status bounce_download(struct bounce *bounce, void *to, const void *from, size_t size,
                            imux_error *error);

/* Queues what is pending. Call it before queuing anything else on the stream. */
imux_status bounce_flush(struct bounce *bounce, imux_error *error);

/* The stream has been flushed and waited for. If that failed, what was still to arrive is dropped. */
void bounce_finish(struct bounce *bounce, bool has_arrived);
