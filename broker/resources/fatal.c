#include "broker/resources/fatal.h"

#include <sched.h>

#include "shared/util/error.h"

enum { LATCH_CLEAR, LATCH_WRITING, LATCH_SET };

void fatal_latch_set(struct fatal_latch *latch, imux_error *error)
{
    error->fatal = true;
    int clear = LATCH_CLEAR;
    if (!atomic_compare_exchange_strong(&latch->stage, &clear, LATCH_WRITING))
        return;
    latch->first = *error;
    atomic_store(&latch->stage, LATCH_SET);
}

imux_status fatal_latch_check(struct fatal_latch *latch, imux_error *error)
{
    if (atomic_load(&latch->stage) == LATCH_CLEAR)
        return IMUX_OK;
    /* A thread that lost the race to set it must not be told that all is well. */
    while (atomic_load(&latch->stage) == LATCH_WRITING)
        sched_yield();
    return error_copy(error, &latch->first);
}
