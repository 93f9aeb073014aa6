#include "shared/protocol/ranges.h"

#include <stdlib.h>

#include "shared/util/error.h"

#include "shared/util/tensor.h"
#include "shared/util/util.h"

enum { DEVICE_ALIGNMENT = 256, FIRST_TABLE_LENGTH = 512 };

struct range {
    size_t offset, size;
    uint32_t below, above;   /* neighbours in the arena */
    uint32_t previous, next; /* in a bin; `next` also chains spare ids */
    bool is_gap;
};

static unsigned bin_of(size_t size)
{
    return 63 - (unsigned)__builtin_clzll(size);
}

static void add_gap(struct ranges *ranges, uint32_t id)
{
    struct range *gap = &ranges->table[id];
    unsigned bin = bin_of(gap->size);
    gap->is_gap = true;
    gap->previous = 0;
    gap->next = ranges->bins[bin];
    ranges->table[gap->next].previous = id;
    ranges->bins[bin] = id;
    ranges->filled_bins |= UINT64_C(1) << bin;
}

static void remove_gap(struct ranges *ranges, uint32_t id)
{
    struct range *gap = &ranges->table[id];
    unsigned bin = bin_of(gap->size);
    gap->is_gap = false;
    ranges->table[gap->next].previous = gap->previous;
    if (gap->previous)
        ranges->table[gap->previous].next = gap->next;
    else
        ranges->bins[bin] = gap->next;
    if (!ranges->bins[bin])
        ranges->filled_bins &= ~(UINT64_C(1) << bin);
}

imux_status ranges_init(struct ranges *ranges, size_t capacity, imux_memory memory, imux_error *error)
{
    size_t alignment = memory == IMUX_DEVICE ? DEVICE_ALIGNMENT : CACHE_LINE;
    *ranges =
        (struct ranges){.alignment = alignment, .capacity = capacity & ~(alignment - 1), .unused_from = 2};
    if (!(ranges->table = malloc(FIRST_TABLE_LENGTH * sizeof(struct range))))
        return error_from_errno(error, "cannot allocate an arena's table");
    ranges->table_length = FIRST_TABLE_LENGTH;
    ranges->table[0] = (struct range){.size = 0};
    ranges->table[1] = (struct range){.size = ranges->capacity};
    if (ranges->capacity)
        add_gap(ranges, 1);
    return IMUX_OK;
}

void ranges_destroy(struct ranges *ranges)
{
    free(ranges->table);
    ranges->table = NULL;
}

/* Prefers the gap freed last, whose pages are resident and cached. It searches only when nearly full. */
static uint32_t find_gap(const struct ranges *ranges, size_t size)
{
    unsigned bin = bin_of(size);
    uint32_t id = ranges->bins[bin];
    uint64_t larger_bins = ranges->filled_bins >> bin >> 1;
    if (larger_bins && (!id || ranges->table[id].size < size))
        return ranges->bins[bin + 1 + (unsigned)__builtin_ctzll(larger_bins)];
    while (id && ranges->table[id].size < size)
        id = ranges->table[id].next;
    return id;
}

static bool grow_table(struct ranges *ranges)
{
    size_t length = 2 * ranges->table_length;
    struct range *table = length <= RANGES_MAX ? realloc(ranges->table, length * sizeof *table) : NULL;
    if (!table)
        return false;
    ranges->table = table;
    ranges->table_length = length;
    return true;
}

static uint32_t take_id(struct ranges *ranges)
{
    uint32_t id = ranges->spare;
    if (id)
        ranges->spare = ranges->table[id].next;
    else if (ranges->unused_from < ranges->table_length || grow_table(ranges))
        id = ranges->unused_from++;
    return id;
}

/* Leaves `size` bytes in `id`, and makes the rest a gap under `rest_id`. */
static void split(struct ranges *ranges, uint32_t id, size_t size, uint32_t rest_id)
{
    struct range *range = &ranges->table[id];
    ranges->table[rest_id] = (struct range){
        .offset = range->offset + size, .size = range->size - size, .below = id, .above = range->above};
    ranges->table[range->above].below = rest_id;
    range->above = rest_id;
    range->size = size;
    add_gap(ranges, rest_id);
}

uint32_t ranges_allocate(struct ranges *ranges, size_t size, size_t *offset)
{
    if (size > ranges->capacity)
        return 0;
    size = align_up(size, ranges->alignment);
    uint32_t id = find_gap(ranges, size);
    if (!id)
        return 0;
    bool exact = ranges->table[id].size == size;
    uint32_t rest_id = exact ? 0 : take_id(ranges);
    if (!exact && !rest_id)
        return 0;
    remove_gap(ranges, id);
    if (!exact)
        split(ranges, id, size, rest_id);
    ranges->used += size;
    *offset = ranges->table[id].offset;
    return id;
}

static void absorb_above(struct ranges *ranges, uint32_t id)
{
    struct range *range = &ranges->table[id];
    uint32_t gone_id = range->above;
    struct range *gone = &ranges->table[gone_id];
    range->size += gone->size;
    range->above = gone->above;
    ranges->table[gone->above].below = id;
    gone->next = ranges->spare;
    ranges->spare = gone_id;
}

void ranges_free(struct ranges *ranges, uint32_t id)
{
    uint32_t below = ranges->table[id].below;
    uint32_t above = ranges->table[id].above;
    struct extent freed = {ranges->table[id].offset, ranges->table[id].size};
    ranges->used -= freed.size;
    if (ranges->table[above].is_gap) {
        remove_gap(ranges, above);
        absorb_above(ranges, id);
    }
    if (ranges->table[below].is_gap) {
        remove_gap(ranges, below);
        absorb_above(ranges, below);
        id = below;
    }
    add_gap(ranges, id);
    if (page_map_tracks(&ranges->pages, freed))
        page_map_free(&ranges->pages, freed,
                      (struct extent){ranges->table[id].offset, ranges->table[id].size});
}

struct extent ranges_extent(const struct ranges *ranges, uint32_t id)
{
    return (struct extent){ranges->table[id].offset, ranges->table[id].size};
}

imux_status ranges_report_full(const struct ranges *ranges, imux_memory memory, const char *part, size_t size,
                               imux_error *error)
{
    if (!ranges->spare && ranges->unused_from == ranges->table_length)
        return error_set(error, IMUX_OUT_OF_MEMORY, "the %s arena holds too many %s buffers; release some",
                         memory_name(memory), part);
    return error_set(error, IMUX_OUT_OF_MEMORY,
                     "no room for %zu bytes in the %s arena, whose %s part has %zu of %zu bytes in use; "
                     "release buffers, or raise %s_arena.%s in the broker's config",
                     size, memory_name(memory), part, ranges->used, ranges->capacity, memory_name(memory),
                     part);
}
