/*
 * One client's window. Requests are admitted in order and finish in any order; the ordered ones come out in
 * the order of their admission. A request takes up the window until it is delivered, not until it finishes.
 */
#pragma once

#include "shared/abi/public_types.h"

/* The number of a request that keeps no place in the order. */
#define SEQUENCER_UNORDERED UINT64_MAX

struct sequencer {
    void **finished; /* number n waits in slot n % capacity */
    uint32_t capacity;
    uint32_t unordered; /* admitted and not yet delivered */
    uint64_t next_admitted, next_delivered;
};

/* The caller keeps `slots`, an array of `capacity`. */
imux_status sequencer_init(struct sequencer *sequencer, void **slots, uint32_t capacity, imux_error *error);

/* IMUX_WOULD_BLOCK if the window is full. */
imux_status sequencer_admit(struct sequencer *sequencer, bool ordered, uint64_t *number, imux_error *error);

/*
 * Takes a finished request, successful or not, and passes to `deliver` each one whose turn has come. Refuses
 * a number that has finished before or was never admitted.
 */
imux_status sequencer_finish(struct sequencer *sequencer, uint64_t number, void *request,
                             void (*deliver)(void *request), imux_error *error);

uint32_t sequencer_in_flight(const struct sequencer *sequencer);

/* Starts again at zero. IMUX_INVALID_STATE, and no change, until every request has been delivered. */
imux_status sequencer_reset(struct sequencer *sequencer, imux_error *error);
