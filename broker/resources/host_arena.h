/*
 * One connection's shared memory: a sealed memfd, which nobody can shrink under the broker. The broker maps
 * each part only as far as tensors reach. It keeps the shorter mappings too, since running requests point
 * into them.
 */
#pragma once

#include <pthread.h>

#include "broker/config/config.h"
#include "shared/protocol/wire.h"

enum arena_side { ARENA_INPUT, ARENA_OUTPUT };

/* Each is at least twice as long as the one before. */
enum { MAX_ARENA_VIEWS = 24 };

struct arena_part {
    struct wire_span span;
    _Atomic size_t view_count;
    struct arena_view {
        char *base; /* of the part */
        size_t size;
    } views[MAX_ARENA_VIEWS];
};

struct host_arena {
    char *head; /* the header and the slots' bodies */
    struct wire_arena layout;
    int file;
    pthread_mutex_t lock; /* for adding a view */
    struct arena_part parts[2];
};

imux_status host_arena_create(struct host_arena *arena, const struct class_config *config, imux_error *error);

/* Accepts a zeroed struct. */
void host_arena_destroy(struct host_arena *arena);

/* Gives the address of a range of a part, which lies within it. Safe from any thread. */
imux_status host_arena_reach(struct host_arena *arena, enum arena_side side, struct extent range, void **data,
                             imux_error *error);

/* The same, for a place in the whole arena that a client names. IMUX_INVALID_ARGUMENT if it is in neither
 * part. */
imux_status host_arena_locate(struct host_arena *arena, uint64_t offset, uint64_t size, void **data,
                              imux_error *error);

/* Gives the pages of a part's idle blocks back to the kernel, from offset `from` on, and returns their size.
 */
size_t host_arena_sweep(struct host_arena *arena, enum arena_side side, const struct page_map *pages,
                        size_t from, struct sweep *sweep);
