#include "broker/executor/staging.h"

#include <string.h>

#include "broker/resources/device.h"
#include "broker/resources/heap.h"
#include "shared/util/error.h"
#include "shared/util/tensor.h"
#include "shared/util/util.h"

enum { STAGING_ALIGNMENT = 256 };

/* Below this, a memcpy takes less time than a call to the driver, and lets transfers merge. */
#define LARGE_TRANSFER (64 * KIB)

/* Just before its tensor. */
struct staging_spill {
    struct staging_spill *earlier;
    size_t position, size;
};

static imux_status spill(struct staging *staging, size_t size, void **data, imux_error *error)
{
    struct staging_spill *added = heap_allocate(CACHE_LINE + size, error);
    if (!added)
        return error_known_failure(error->status);
    *added = (struct staging_spill){staging->spills, staging->used, CACHE_LINE + size};
    staging->spills = added;
    *data = (char *)added + CACHE_LINE;
    return IMUX_OK;
}

imux_status staging_take(struct staging *staging, const char *name, size_t size, void **data,
                         imux_error *error)
{
    if (size > staging->capacity - staging->used)
        return error_set(error, IMUX_OUT_OF_MEMORY,
                         "no room to stage %zu bytes of '%s', with %zu of %zu in use; raise the model's "
                         "%s_staging in the broker's config",
                         size, name, staging->used, staging->capacity, memory_name(staging->memory));
    if (staging->used + size <= staging->base_size)
        *data = staging->base + staging->used;
    else if (size == 0)
        *data = staging->base;
    else
        TRY(error_within(spill(staging, size, data, error), error, "staging '%s'", name));
    staging->used = MIN(align_up(staging->used + size, STAGING_ALIGNMENT), staging->capacity);
    return IMUX_OK;
}

void staging_rewind(struct staging *staging, size_t used)
{
    for (struct staging_spill *latest; (latest = staging->spills) && latest->position >= used;) {
        staging->spills = latest->earlier;
        heap_free(latest);
    }
    staging->used = used;
}

bool staging_holds(const struct staging *staging, const void *data)
{
    for (const struct staging_spill *taken = staging->spills; taken; taken = taken->earlier)
        if ((uintptr_t)data - (uintptr_t)taken < taken->size)
            return true;
    return (uintptr_t)data - (uintptr_t)staging->base < staging->base_size;
}

imux_status staging_flush(struct staging *staging, imux_error *error)
{
    return staging->bounce ? bounce_flush(staging->bounce, error) : IMUX_OK;
}

static imux_status queue_copy(struct staging *staging, void *to, imux_memory to_memory, const void *from,
                              imux_memory from_memory, size_t size, imux_error *error)
{
    TRY(staging_flush(staging, error));
    return cuda_copy(to, to_memory, from, from_memory, size, staging->stream, error);
}

imux_status staging_copy(struct staging *staging, void *to, imux_memory to_memory, const void *from,
                         imux_memory from_memory, size_t size, imux_error *error)
{
    staging->is_busy |= to_memory == IMUX_DEVICE || from_memory == IMUX_DEVICE;
    if (!staging->bounce || to_memory == from_memory)
        return queue_copy(staging, to, to_memory, from, from_memory, size, error);
    bool is_upload = to_memory == IMUX_DEVICE;
    for (size_t direct;
         size >= LARGE_TRANSFER && (direct = pins_reach(staging->pins, is_upload ? from : to, size));
         size -= direct) {
        TRY(queue_copy(staging, to, to_memory, from, from_memory, direct, error));
        to = (char *)to + direct;
        from = (const char *)from + direct;
    }
    return (is_upload ? bounce_upload : bounce_download)(staging->bounce, to, from, size, error);
}

imux_status staging_clear(struct staging *staging, void *data, size_t size, imux_error *error)
{
    if (staging->memory == IMUX_HOST) {
        memset(data, 0, size);
        return IMUX_OK;
    }
    staging->is_busy = true;
    return cuda_check(cuda.set_bytes((CUdeviceptr)data, 0, size, staging->stream), "zeroing an output",
                      error);
}

imux_status staging_settle(struct staging *staging, imux_error *error)
{
    if (!staging->is_busy)
        return IMUX_OK;
    staging->is_busy = false;
    imux_status status = staging_flush(staging, error);
    imux_error ignored;
    if (status == IMUX_OK)
        status = device_wait(staging->stream, staging->event, error);
    else if (!error->fatal)
        device_wait(staging->stream, staging->event, &ignored);
    if (staging->bounce)
        bounce_finish(staging->bounce, status == IMUX_OK);
    return status;
}
