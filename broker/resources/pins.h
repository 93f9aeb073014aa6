/*
 * The pinned start of each part of a host arena, which the GPU reads and writes directly. Pinning takes a
 * millisecond a megabyte and makes pages resident, so a part is pinned only as far as large transfers have
 * reached, by the reclaimer, in steps that double.
 */
#pragma once

#include <stdatomic.h>

#include "broker/resources/host_arena.h"

struct pinned_part {
    char *base;
    _Atomic size_t limit; /* lowered when the budget or the driver refuses */
    _Atomic size_t pinned, wanted;
};

struct pins {
    struct pinned_part parts[2];
};

/* Maps the whole arena, since pinned memory must keep one address. A zeroed struct pins nothing. */
imux_status pins_init(struct pins *pins, struct host_arena *arena, size_t limit, imux_error *error);

/*
 * How many of the `size` bytes at `address` one direct copy may take, since none may span two steps. With 0
 * it notes that they are wanted. `pins` may be NULL. Safe from any thread.
 */
size_t pins_reach(struct pins *pins, const void *address, size_t size);

bool pins_are_wanted(const struct pins *pins);

/* Pins what is wanted, and takes it from `*budget`. The GPU's context is current. */
imux_status pins_grow(struct pins *pins, size_t *budget, imux_error *error);

/* No transfer is under way. Gives the bytes back to `*budget`. */
imux_status pins_release(struct pins *pins, size_t *budget, imux_error *error);
