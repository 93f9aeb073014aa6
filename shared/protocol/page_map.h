/*
 * Which blocks of a region hold memory that nothing uses, so that a sweep can give them back to the kernel.
 * The region's allocator marks them, and a sweeper in another thread or process needs none of its locks. A
 * block must stay free through several sweeps, so steady traffic keeps its pages. The first block is always
 * kept.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { PAGE_MAP_BLOCKS = 4096 };

/* Starts zeroed. It may be in shared memory: whatever is written to it harms only its own region. */
struct page_states {
    _Atomic uint32_t count; /* later blocks have never been used */
    _Atomic uint8_t blocks[PAGE_MAP_BLOCKS];
};

struct page_map {
    struct page_states *states; /* NULL if the region is not swept */
    unsigned shift;             /* of a block's size */
};

struct extent {
    size_t offset, size;
};

void page_map_init(struct page_map *map, struct page_states *states, size_t region_size);

/* Most tensors are small, and need none of the calls below. */
static inline bool page_map_tracks(const struct page_map *map, struct extent range)
{
    return map->states && (range.offset + range.size - 1) >> map->shift > 0;
}

/* The memory that writing to a range would add. */
size_t page_map_missing(const struct page_map *map, struct extent range);

/*
 * Marks a range that has just been allocated, before it is written, and adds its new memory to `*added`. It
 * waits for a sweep that is releasing those very blocks, and gives up only if that sweeper is frozen or dead.
 */
bool page_map_use(const struct page_map *map, struct extent range, size_t *added);

/* A range has been freed, and is now part of `gap`. Call it before that gap can be allocated again. */
void page_map_free(const struct page_map *map, struct extent range, struct extent gap);

struct sweep {
    bool is_urgent; /* free blocks go at once */
    bool has_more;  /* set if a later sweep would release something */
};

/* Passes the blocks that are due, from offset `from` on, to `release`, and returns their size. One at a time.
 */
size_t page_map_sweep(const struct page_map *map, size_t from, struct sweep *sweep,
                      void (*release)(void *region, struct extent blocks), void *region);
