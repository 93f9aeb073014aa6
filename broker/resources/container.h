/* Hands out an owner's container arena. It never touches the arena, and never uses a byte twice. */
#pragma once

#include "shared/abi/public_types.h"

/* Starts zeroed. Its user sets `memory`, which is zeroed and on a cache line, and `capacity`. */
struct container {
    char *memory;
    size_t capacity, used;
    struct container_block *blocks;
};

imux_status container_allocate(struct container *container, size_t size, void **block, imux_error *error);

/* Refuses a block that was freed before, and any pointer that it did not hand out. */
imux_status container_free(struct container *container, const void *block, imux_error *error);

/* Frees the records of the blocks, but not `memory`. */
void container_destroy(struct container *container);
