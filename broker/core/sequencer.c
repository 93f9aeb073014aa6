#include "broker/core/sequencer.h"

#include <inttypes.h>

#include "shared/util/error.h"

imux_status sequencer_init(struct sequencer *sequencer, void **slots, uint32_t capacity, imux_error *error)
{
    if (capacity == 0)
        return error_set(error, IMUX_INVALID_ARGUMENT, "a window needs at least one slot");
    *sequencer = (struct sequencer){.finished = slots, .capacity = capacity};
    for (uint32_t i = 0; i < capacity; i++)
        slots[i] = NULL;
    return IMUX_OK;
}

uint32_t sequencer_in_flight(const struct sequencer *sequencer)
{
    return (uint32_t)(sequencer->next_admitted - sequencer->next_delivered) + sequencer->unordered;
}

imux_status sequencer_admit(struct sequencer *sequencer, bool ordered, uint64_t *number, imux_error *error)
{
    if (sequencer_in_flight(sequencer) == sequencer->capacity)
        return error_set(error, IMUX_WOULD_BLOCK, "the window of %u requests is full", sequencer->capacity);
    *number = ordered ? sequencer->next_admitted++ : SEQUENCER_UNORDERED;
    sequencer->unordered += !ordered;
    return IMUX_OK;
}

static void **slot_of(const struct sequencer *sequencer, uint64_t number)
{
    return &sequencer->finished[number % sequencer->capacity];
}

imux_status sequencer_finish(struct sequencer *sequencer, uint64_t number, void *request,
                             void (*deliver)(void *request), imux_error *error)
{
    if (number == SEQUENCER_UNORDERED && sequencer->unordered > 0) {
        sequencer->unordered--;
        deliver(request);
        return IMUX_OK;
    }
    if (number >= sequencer->next_admitted)
        return error_set(error, IMUX_INVALID_ARGUMENT, "request %" PRIu64 " was never admitted", number);
    if (number < sequencer->next_delivered || *slot_of(sequencer, number))
        return error_set(error, IMUX_ALREADY_EXISTS, "request %" PRIu64 " has finished before", number);
    *slot_of(sequencer, number) = request;
    for (void **slot; *(slot = slot_of(sequencer, sequencer->next_delivered));) {
        void *due = *slot;
        *slot = NULL;
        sequencer->next_delivered++;
        deliver(due);
    }
    return IMUX_OK;
}

imux_status sequencer_reset(struct sequencer *sequencer, imux_error *error)
{
    uint32_t in_flight = sequencer_in_flight(sequencer);
    if (in_flight > 0)
        return error_set(error, IMUX_INVALID_STATE, "%u requests have not been delivered", in_flight);
    sequencer->next_admitted = sequencer->next_delivered = 0;
    return IMUX_OK;
}
