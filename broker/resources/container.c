#include "broker/resources/container.h"

#include <stdlib.h>

#include "shared/util/error.h"
#include "shared/util/util.h"

struct container_block {
    struct container_block *older;
    const void *memory;
    bool freed;
};

imux_status container_allocate(struct container *container, size_t size, void **block, imux_error *error)
{
    if (size == 0)
        return IMUX_OK;
    size_t left = container->capacity - container->used;
    if (size > left)
        return error_set(error, IMUX_OUT_OF_MEMORY,
                         "the container arena has %zu of %zu bytes left, and %zu are needed", left,
                         container->capacity, size);
    struct container_block *record = malloc(sizeof *record);
    if (!record)
        return error_from_errno(error, "cannot record a container block");
    *block = container->memory + container->used;
    *record = (struct container_block){.older = container->blocks, .memory = *block};
    container->blocks = record;
    container->used += MIN(align_up(size, CACHE_LINE), left);
    return IMUX_OK;
}

imux_status container_free(struct container *container, const void *block, imux_error *error)
{
    struct container_block *record = container->blocks;
    while (record && record->memory != block)
        record = record->older;
    if (!record)
        return error_set(error, IMUX_INVALID_ARGUMENT, "%p is not a block of the container arena", block);
    if (record->freed)
        return error_set(error, IMUX_INVALID_STATE, "container block %p was freed twice", block);
    record->freed = true;
    return IMUX_OK;
}

void container_destroy(struct container *container)
{
    while (container->blocks) {
        struct container_block *record = container->blocks;
        container->blocks = record->older;
        free(record);
    }
}
