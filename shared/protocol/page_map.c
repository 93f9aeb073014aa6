#include "shared/protocol/page_map.h"

#include <unistd.h>

#include "shared/util/clock.h"
#include "shared/util/util.h"

/* Each sweep moves a free block one step on. docs/protocol.md gives these numbers. */
enum { EMPTY, USED, FREE, LAST_FREE = FREE + 2, RELEASING };

enum { LEAST_SHIFT = 17 };

/* A release takes milliseconds at most, since no more than this is released in one call. */
#define LONGEST_RUN (16 * MIB)
#define LONGEST_WAIT (5 * SECOND)
enum { PAUSE_US = 50 };

void page_map_init(struct page_map *map, struct page_states *states, size_t region_size)
{
    *map = (struct page_map){states, LEAST_SHIFT};
    while (region_size > 0 && (region_size - 1) >> map->shift >= PAGE_MAP_BLOCKS)
        map->shift++;
}

static size_t first_block(const struct page_map *map, struct extent range)
{
    return MAX(range.offset >> map->shift, 1);
}

static size_t end_block(const struct page_map *map, struct extent range)
{
    return ((range.offset + range.size - 1) >> map->shift) + 1;
}

static size_t first_whole_block(const struct page_map *map, size_t offset)
{
    return align_up(offset, (size_t)1 << map->shift) >> map->shift;
}

static uint8_t peek(const struct page_map *map, size_t block)
{
    return atomic_load_explicit(&map->states->blocks[block], memory_order_acquire);
}

size_t page_map_missing(const struct page_map *map, struct extent range)
{
    size_t count = 0;
    for (size_t block = first_block(map, range), end = end_block(map, range); block < end; block++)
        count += peek(map, block) == EMPTY;
    return count << map->shift;
}

static bool await_release(const struct page_map *map, size_t block)
{
    for (int64_t limit = clock_now() + LONGEST_WAIT; peek(map, block) == RELEASING; usleep(PAUSE_US))
        if (clock_now() > limit)
            return false;
    return true;
}

bool page_map_use(const struct page_map *map, struct extent range, size_t *added)
{
    struct page_states *states = map->states;
    uint32_t end = (uint32_t)end_block(map, range), count = states->count;
    while (count < end && !atomic_compare_exchange_weak(&states->count, &count, end))
        ;
    for (size_t block = first_block(map, range); block < end; block++) {
        for (uint8_t state; (state = peek(map, block)) != USED;) {
            if (state == RELEASING && !await_release(map, block))
                return false;
            if (state != RELEASING && atomic_compare_exchange_strong(&states->blocks[block], &state, USED))
                *added += (size_t)(state == EMPTY) << map->shift;
        }
    }
    return true;
}

void page_map_free(const struct page_map *map, struct extent range, struct extent gap)
{
    size_t end = MIN(end_block(map, range), (gap.offset + gap.size) >> map->shift);
    for (size_t block = MAX(first_block(map, range), first_whole_block(map, gap.offset)); block < end;
         block++)
        if (peek(map, block) == USED)
            atomic_store_explicit(&map->states->blocks[block], FREE, memory_order_release);
}

/* Returns whether the block is now the sweeper's to release. */
static bool age(const struct page_map *map, size_t block, struct sweep *sweep)
{
    uint8_t state = peek(map, block), next = sweep->is_urgent ? RELEASING : state + 1;
    if (state < FREE || state > LAST_FREE)
        return false;
    bool is_due =
        atomic_compare_exchange_strong(&map->states->blocks[block], &state, next) && next == RELEASING;
    sweep->has_more |= !is_due;
    return is_due;
}

size_t page_map_sweep(const struct page_map *map, size_t from, struct sweep *sweep,
                      void (*release)(void *region, struct extent blocks), void *region)
{
    size_t count = map->states->count, end = MIN(count, PAGE_MAP_BLOCKS), released = 0;
    for (size_t block = first_whole_block(map, from); block < end;) {
        size_t start = block;
        while (block < end && (block - start) << map->shift < LONGEST_RUN && age(map, block, sweep))
            block++;
        if (block == start) {
            block++;
            continue;
        }
        release(region, (struct extent){start << map->shift, (block - start) << map->shift});
        released += (block - start) << map->shift;
        while (start < block)
            atomic_store_explicit(&map->states->blocks[start++], EMPTY, memory_order_release);
    }
    return released;
}
