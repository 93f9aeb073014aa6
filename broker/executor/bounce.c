#include "broker/executor/bounce.h"

#include <string.h>

#include "shared/util/error.h"
#include "shared/util/util.h"

static void deliver(struct bounce_half *half)
{
    for (size_t i = 0; i < half->delivery_count; i++)
        memcpy(half->deliveries[i].to, half->bytes + half->deliveries[i].offset, half->deliveries[i].size);
    half->delivery_count = 0;
}

imux_status bounce_flush(struct bounce *bounce, imux_error *error)
{
    size_t size = bounce->pending_size;
    if (size == 0)
        return IMUX_OK;
    char *host = bounce->halves[bounce->current].bytes + bounce->used - size;
    bounce->pending_size = 0;
    if (bounce->pending_is_upload)
        return cuda_copy(bounce->pending_device, IMUX_DEVICE, host, IMUX_HOST, size, bounce->stream, error);
    return cuda_copy(host, IMUX_HOST, bounce->pending_device, IMUX_DEVICE, size, bounce->stream, error);
}

static imux_status change_halves(struct bounce *bounce, imux_error *error)
{
    TRY(bounce_flush(bounce, error));
    TRY(cuda_check(cuda.event_record(bounce->halves[bounce->current].copied, bounce->stream),
                   "recording an event", error));
    bounce->current ^= 1;
    bounce->used = 0;
    TRY(cuda_check(cuda.event_synchronize(bounce->halves[bounce->current].copied), "waiting for a copy",
                   error));
    deliver(&bounce->halves[bounce->current]);
    return IMUX_OK;
}

/* Adds up to `size` bytes at `device` to the pending copy, and says how many in `*piece`. */
static imux_status reserve(struct bounce *bounce, char *device, size_t size, bool is_upload,
                           struct bounce_delivery *piece, imux_error *error)
{
    if (bounce->used == BOUNCE_HALF_SIZE ||
        bounce->halves[bounce->current].delivery_count == BOUNCE_DELIVERIES)
        TRY(change_halves(bounce, error));
    if (is_upload != bounce->pending_is_upload ||
        (uintptr_t)device != (uintptr_t)bounce->pending_device + bounce->pending_size)
        TRY(bounce_flush(bounce, error));
    if (bounce->pending_size == 0)
        bounce->pending_device = device;
    *piece = (struct bounce_delivery){.offset = (uint32_t)bounce->used,
                                      .size = (uint32_t)MIN(size, BOUNCE_HALF_SIZE - bounce->used)};
    bounce->pending_is_upload = is_upload;
    bounce->pending_size += piece->size;
    bounce->used += piece->size;
    return IMUX_OK;
}

imux_status bounce_upload(struct bounce *bounce, void *to, const void *from, size_t size, imux_error *error)
{
    struct bounce_delivery piece;
    for (size_t done = 0; done < size; done += piece.size) {
        TRY(reserve(bounce, (char *)to + done, size - done, true, &piece, error));
        memcpy(bounce->halves[bounce->current].bytes + piece.offset, (const char *)from + done, piece.size);
    }
    return IMUX_OK;
}

imux_status bounce_download(struct bounce *bounce, void *to, const void *from, size_t size, imux_error *error)
{
    struct bounce_delivery piece;
    for (size_t done = 0; done < size; done += piece.size) {
        TRY(reserve(bounce, (char *)from + done, size - done, false, &piece, error));
        struct bounce_half *half = &bounce->halves[bounce->current];
        piece.to = (char *)to + done;
        half->deliveries[half->delivery_count++] = piece;
    }
    return IMUX_OK;
}

void bounce_finish(struct bounce *bounce, bool has_arrived)
{
    for (size_t i = 0; i < COUNT_OF(bounce->halves); i++) {
        if (has_arrived)
            deliver(&bounce->halves[i]);
        bounce->halves[i].delivery_count = 0;
    }
    bounce->used = bounce->pending_size = 0;
}
