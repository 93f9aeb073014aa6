/*
 * Allocates ranges of an arena. Its bookkeeping is private, so the arena may be device memory, or writable by
 * another process. Not thread-safe.
 */
#pragma once

#include "shared/abi/public_types.h"
#include "shared/protocol/page_map.h"

/* Used ranges and the gaps between them, so at least half as many buffers. */
enum { RANGES_MAX = 1 << 20 };

struct ranges {
    struct range *table;  /* indexed by id; 0 is no range */
    uint32_t unused_from; /* ids from here on have never been touched */
    uint32_t spare;       /* a chain of ids to use again */
    uint32_t bins[64];    /* chains of gaps, by the highest bit of their size */
    uint64_t filled_bins;
    size_t table_length;
    size_t alignment, capacity, used;
    struct page_map
        pages; /* optional. Freeing a range marks it there, and whoever allocates one does that. */
};

/* Each range is aligned for the given memory type. */
imux_status ranges_init(struct ranges *ranges, size_t capacity, imux_memory memory, imux_error *error);

/* Accepts a zeroed struct. */
void ranges_destroy(struct ranges *ranges);

/* `size` is not 0. Returns the range's id, or 0 if no gap is large enough. */
uint32_t ranges_allocate(struct ranges *ranges, size_t size, size_t *offset);

void ranges_free(struct ranges *ranges, uint32_t id);

/* Of a range that is allocated. Its size is rounded up to the alignment. */
struct extent ranges_extent(const struct ranges *ranges, uint32_t id);

/* Explains a failed allocation; `part` is "input" or "output". */
imux_status ranges_report_full(const struct ranges *ranges, imux_memory memory, const char *part, size_t size,
                               imux_error *error);
