#include "broker/core/outputs.h"

#include "shared/util/error.h"

static bool allocate_in(struct outputs *outputs, imux_memory memory, imux_allocation *allocation)
{
    struct output_part *part = &outputs->parts[memory];
    size_t offset;
    if (!part->arena)
        return false;
    allocation->memory = memory;
    if (allocation->size == 0)
        return true;
    uint32_t range = ranges_allocate(&part->ranges, allocation->size, &offset);
    if (!range)
        return false;
    allocation->data = part->arena + part->offset + offset;
    if (memory == IMUX_HOST)
        prefetch_to_write(allocation->data);
    allocation->user = (void *)(uintptr_t)(memory * RANGES_MAX + range);
    return true;
}

static imux_status allocate(void *user, const imux_allocation_request *request, imux_allocation *allocation,
                            imux_error *error)
{
    struct outputs *outputs = user;
    imux_status status = IMUX_OK;
    pthread_mutex_lock(&outputs->lock);
    bool on_device = request->preferred == IMUX_DEVICE && allocate_in(outputs, IMUX_DEVICE, allocation);
    if (!on_device && !allocate_in(outputs, IMUX_HOST, allocation))
        status =
            ranges_report_full(&outputs->parts[IMUX_HOST].ranges, IMUX_HOST, "output", request->size, error);
    pthread_mutex_unlock(&outputs->lock);
    return status;
}

static void free_buffer(struct outputs *outputs, uint32_t id)
{
    pthread_mutex_lock(&outputs->lock);
    ranges_free(&outputs->parts[id / RANGES_MAX].ranges, id % RANGES_MAX);
    pthread_mutex_unlock(&outputs->lock);
}

static imux_status release(void *user, const imux_allocation *allocation, imux_error *error)
{
    (void)error;
    free_buffer(user, (uint32_t)(uintptr_t)allocation->user);
    return IMUX_OK;
}

void outputs_init(struct outputs *outputs)
{
    outputs->allocator = (imux_allocator){.allocate = allocate, .release = release, .user = outputs};
    pthread_mutex_init(&outputs->lock, NULL);
}

void outputs_destroy(struct outputs *outputs)
{
    ranges_destroy(&outputs->parts[IMUX_HOST].ranges);
    ranges_destroy(&outputs->parts[IMUX_DEVICE].ranges);
    pthread_mutex_destroy(&outputs->lock);
}

imux_status outputs_plan(struct outputs *outputs, imux_memory memory, struct wire_span part,
                         imux_error *error)
{
    outputs->parts[memory].offset = part.offset;
    return ranges_init(&outputs->parts[memory].ranges, part.size, memory, error);
}

void outputs_attach(struct outputs *outputs, imux_memory memory, char *arena)
{
    pthread_mutex_lock(&outputs->lock);
    outputs->parts[memory].arena = arena;
    pthread_mutex_unlock(&outputs->lock);
}

struct wire_place outputs_give(struct outputs *outputs, const imux_allocation *allocation)
{
    if (!allocation->data)
        return (struct wire_place){0, 0};
    uint32_t id = (uint32_t)(uintptr_t)allocation->user;
    atomic_store_explicit(&outputs->given[id], true, memory_order_release);
    return (struct wire_place){(size_t)((char *)allocation->data - outputs->parts[allocation->memory].arena),
                               id};
}

bool outputs_take_back(struct outputs *outputs, uint32_t id)
{
    /* Only admission clears a flag, under the engine's lock, so this needs no exchange. */
    if (id >= OUTPUT_IDS || !atomic_load_explicit(&outputs->given[id], memory_order_acquire))
        return false;
    atomic_store_explicit(&outputs->given[id], false, memory_order_relaxed);
    free_buffer(outputs, id);
    return true;
}

size_t outputs_bytes_in_use(struct outputs *outputs, imux_memory memory)
{
    pthread_mutex_lock(&outputs->lock);
    size_t used = outputs->parts[memory].ranges.used;
    pthread_mutex_unlock(&outputs->lock);
    return used;
}

size_t outputs_count_given(struct outputs *outputs, imux_memory memory)
{
    pthread_mutex_lock(&outputs->lock);
    size_t count = 0, ids = outputs->parts[memory].ranges.unused_from;
    pthread_mutex_unlock(&outputs->lock);
    for (size_t id = 0; id < ids; id++)
        count += atomic_load_explicit(&outputs->given[memory * RANGES_MAX + id], memory_order_relaxed);
    return count;
}
