#include "broker/core/outputs.h"

#include "broker/resources/budget.h"
#include "shared/util/util.h"

/*
 * Marking a buffer's pages as free and then as used again takes time in proportion to its size. So one that
 * is this large is kept, until the next allocation or sweep, for an output of the same size.
 */
#define LEAST_SPARE MIB

/* An allocation's `user` is its id, and its offset in the part, which is a whole number of cache lines. */
static void *pack(uint32_t id, size_t offset)
{
    return (void *)(offset / CACHE_LINE * OUTPUT_IDS + id);
}

static uint32_t id_of(const imux_allocation *allocation)
{
    return (uintptr_t)allocation->user % OUTPUT_IDS;
}

static size_t offset_of(const imux_allocation *allocation)
{
    return (uintptr_t)allocation->user / OUTPUT_IDS * CACHE_LINE;
}

static bool allocate_in(struct outputs *outputs, imux_memory memory, imux_allocation *allocation)
{
    size_t offset;
    allocation->memory = memory;
    if (allocation->size == 0)
        return true;
    uint32_t range = ranges_allocate(&outputs->parts[memory].ranges, allocation->size, &offset);
    if (!range)
        return false;
    allocation->user = pack(memory * RANGES_MAX + range, offset);
    if (memory == IMUX_DEVICE)
        allocation->data = outputs->device + outputs->parts[memory].offset + offset;
    return true;
}

/* These two need the lock. */
static void free_spare(struct outputs *outputs)
{
    if (outputs->spare)
        ranges_free(&outputs->parts[IMUX_HOST].ranges, outputs->spare);
    outputs->spare = 0;
}

static bool take_spare(struct outputs *outputs, imux_allocation *allocation)
{
    const struct ranges *ranges = &outputs->parts[IMUX_HOST].ranges;
    if (!outputs->spare)
        return false;
    struct extent spare = ranges_extent(ranges, outputs->spare);
    if (align_up(allocation->size, ranges->alignment) != spare.size) {
        free_spare(outputs);
        return false;
    }
    allocation->memory = IMUX_HOST;
    allocation->user = pack(outputs->spare, spare.offset);
    outputs->spare = 0;
    return true;
}

static void free_buffer(struct outputs *outputs, uint32_t id, bool has_pages)
{
    struct ranges *ranges = &outputs->parts[id / RANGES_MAX].ranges;
    pthread_mutex_lock(&outputs->lock);
    if (has_pages && id / RANGES_MAX == IMUX_HOST && ranges_extent(ranges, id).size >= LEAST_SPARE) {
        free_spare(outputs);
        outputs->spare = id;
    } else {
        ranges_free(ranges, id % RANGES_MAX);
    }
    pthread_mutex_unlock(&outputs->lock);
}

/* Without the lock, since the budget may wait for room. */
static imux_status back_with_memory(struct outputs *outputs, imux_allocation *allocation, bool has_pages,
                                    imux_error *error)
{
    struct extent range = {offset_of(allocation), allocation->size};
    size_t charged = 0;
    void *data;
    TRY(host_arena_reach(outputs->host, ARENA_OUTPUT, range, &data, error));
    prefetch_to_write(data);
    if (!has_pages)
        TRY(budget_use_pages(&outputs->parts[IMUX_HOST].ranges.pages, range, &charged, error));
    if (charged)
        outputs->charged += charged;
    allocation->data = data;
    return IMUX_OK;
}

static imux_status allocate(void *user, const imux_allocation_request *request, imux_allocation *allocation,
                            imux_error *error)
{
    struct outputs *outputs = user;
    imux_status status = IMUX_OK;
    pthread_mutex_lock(&outputs->lock);
    bool on_device =
        request->preferred == IMUX_DEVICE && outputs->device && allocate_in(outputs, IMUX_DEVICE, allocation);
    bool is_spare = !on_device && take_spare(outputs, allocation);
    if (!on_device && !is_spare && !allocate_in(outputs, IMUX_HOST, allocation))
        status =
            ranges_report_full(&outputs->parts[IMUX_HOST].ranges, IMUX_HOST, "output", request->size, error);
    pthread_mutex_unlock(&outputs->lock);
    if (status != IMUX_OK || on_device || allocation->size == 0)
        return status;
    if ((status = back_with_memory(outputs, allocation, is_spare, error)) != IMUX_OK)
        free_buffer(outputs, id_of(allocation), false);
    return status;
}

static imux_status release(void *user, const imux_allocation *allocation, imux_error *error)
{
    (void)error;
    free_buffer(user, id_of(allocation), true);
    return IMUX_OK;
}

static imux_status plan(struct outputs *outputs, imux_memory memory, struct wire_span part, imux_error *error)
{
    outputs->parts[memory].offset = part.offset;
    return ranges_init(&outputs->parts[memory].ranges, part.size, memory, error);
}

imux_status outputs_init(struct outputs *outputs, struct host_arena *host, imux_error *error)
{
    outputs->allocator = (imux_allocator){.allocate = allocate, .release = release, .user = outputs};
    pthread_mutex_init(&outputs->lock, NULL);
    outputs->host = host;
    TRY(plan(outputs, IMUX_HOST, host->layout.output, error));
    page_map_init(&outputs->parts[IMUX_HOST].ranges.pages, &outputs->host_pages, host->layout.output.size);
    return IMUX_OK;
}

void outputs_destroy(struct outputs *outputs)
{
    budget_adjust(-(ptrdiff_t)outputs->charged);
    ranges_destroy(&outputs->parts[IMUX_HOST].ranges);
    ranges_destroy(&outputs->parts[IMUX_DEVICE].ranges);
    pthread_mutex_destroy(&outputs->lock);
}

imux_status outputs_plan_device(struct outputs *outputs, struct wire_span part, imux_error *error)
{
    return plan(outputs, IMUX_DEVICE, part, error);
}

void outputs_attach_device(struct outputs *outputs, char *arena)
{
    pthread_mutex_lock(&outputs->lock);
    outputs->device = arena;
    pthread_mutex_unlock(&outputs->lock);
}

void outputs_sweep(struct outputs *outputs, size_t from, struct sweep *sweep)
{
    const struct page_map *pages = &outputs->parts[IMUX_HOST].ranges.pages;
    pthread_mutex_lock(&outputs->lock);
    free_spare(outputs);
    pthread_mutex_unlock(&outputs->lock);
    size_t released = host_arena_sweep(outputs->host, ARENA_OUTPUT, pages, from, sweep);
    outputs->charged -= released;
    budget_adjust(-(ptrdiff_t)released);
}

struct wire_place outputs_give(struct outputs *outputs, const imux_allocation *allocation)
{
    if (!allocation->data)
        return (struct wire_place){0, 0};
    atomic_store_explicit(&outputs->given[id_of(allocation)], true, memory_order_release);
    return (struct wire_place){outputs->parts[allocation->memory].offset + offset_of(allocation),
                               id_of(allocation)};
}

bool outputs_take_back(struct outputs *outputs, uint32_t id)
{
    /* Only admission clears a flag, under the engine's lock, so this needs no exchange. */
    if (id >= OUTPUT_IDS || !atomic_load_explicit(&outputs->given[id], memory_order_acquire))
        return false;
    atomic_store_explicit(&outputs->given[id], false, memory_order_relaxed);
    free_buffer(outputs, id, true);
    return true;
}

size_t outputs_bytes_in_use(struct outputs *outputs, imux_memory memory)
{
    pthread_mutex_lock(&outputs->lock);
    free_spare(outputs);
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
