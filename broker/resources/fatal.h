/* Remembers the first error after which the process must make no more CUDA calls. Safe from any thread. */
#pragma once

#include <stdatomic.h>

#include "shared/abi/public_types.h"

/* Starts zeroed. The broker has one, which all its resource managers share. */
struct fatal_latch {
    _Atomic int stage;
    imux_error first;
};

/* Marks `error` fatal, and keeps it unless an earlier one is kept. */
void fatal_latch_set(struct fatal_latch *latch, imux_error *error);

/* IMUX_OK, or the first fatal error. */
imux_status fatal_latch_check(struct fatal_latch *latch, imux_error *error);
