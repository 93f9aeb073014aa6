#include "broker/resources/pins.h"

#include "shared/gpu/cuda_driver.h"
#include "shared/util/error.h"
#include "shared/util/util.h"

#define FIRST_STEP (2 * MIB)

/* Where the step that holds `offset` ends, if no limit cuts it short. */
static size_t step_end(size_t offset)
{
    size_t end = FIRST_STEP;
    while (end <= offset)
        end *= 2;
    return end;
}

imux_status pins_init(struct pins *pins, struct host_arena *arena, size_t limit, imux_error *error)
{
    for (enum arena_side side = ARENA_INPUT; side <= ARENA_OUTPUT; side++) {
        size_t size = arena->parts[side].span.size;
        void *base;
        TRY(host_arena_reach(arena, side, (struct extent){0, size}, &base, error));
        pins->parts[side] = (struct pinned_part){.base = base, .limit = MIN(align_up(limit, 4 * KIB), size)};
    }
    return IMUX_OK;
}

size_t pins_reach(struct pins *pins, const void *address, size_t size)
{
    for (size_t i = 0; pins && i < COUNT_OF(pins->parts); i++) {
        struct pinned_part *part = &pins->parts[i];
        size_t offset = (uintptr_t)address - (uintptr_t)part->base;
        size_t pinned = part->pinned;
        if (offset < pinned)
            return MIN(size, MIN(step_end(offset), pinned) - offset);
        if (offset < part->limit && offset + size > part->wanted)
            part->wanted = offset + size;
    }
    return 0;
}

static bool is_wanted(const struct pinned_part *part)
{
    return part->pinned < MIN(part->wanted, part->limit);
}

bool pins_are_wanted(const struct pins *pins)
{
    return is_wanted(&pins->parts[0]) || is_wanted(&pins->parts[1]);
}

static imux_status take_step(struct pinned_part *part, size_t *budget, imux_error *error)
{
    size_t start = part->pinned;
    size_t size = MIN(step_end(start), part->limit) - start;
    if (size > *budget)
        return error_set(error, IMUX_OUT_OF_MEMORY, "the broker's pinned_bytes are used up");
    TRY(cuda_check(cuda.host_register(part->base + start, size, CU_MEMHOSTREGISTER_PORTABLE),
                   "pinning host memory", error));
    *budget -= size;
    part->pinned = start + size;
    return IMUX_OK;
}

imux_status pins_grow(struct pins *pins, size_t *budget, imux_error *error)
{
    for (struct pinned_part *part = pins->parts; part < pins->parts + COUNT_OF(pins->parts); part++) {
        while (is_wanted(part)) {
            if (take_step(part, budget, error) != IMUX_OK) {
                pins->parts[0].limit = pins->parts[0].pinned;
                pins->parts[1].limit = pins->parts[1].pinned;
                return error->status;
            }
        }
    }
    return IMUX_OK;
}

imux_status pins_release(struct pins *pins, size_t *budget, imux_error *error)
{
    for (struct pinned_part *part = pins->parts; part < pins->parts + COUNT_OF(pins->parts); part++) {
        for (size_t start = 0; start < part->pinned; start = step_end(start))
            TRY(cuda_check(cuda.host_unregister(part->base + start), "unpinning host memory", error));
        *budget += part->pinned;
        part->pinned = 0;
    }
    return IMUX_OK;
}
