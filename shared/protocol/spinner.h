/*
 * Busy waiting that gives way. It yields between looks, except for a first burst that makes no system call.
 * The burst only pays while the other side has a core of its own, so it is left out after it has failed.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Starts zeroed, and learns from one wait to the next. */
struct spinner {
    int64_t now;       /* as of the last call */
    int64_t burnt;     /* of this wait's time, how much kept the core */
    int64_t burst_end; /* 0 once the burst is over */
    int64_t wary_until;
    uint32_t waits_without_burst, backoff;
};

void spinner_start(struct spinner *spinner, int64_t now);

/* Passes a moment between two looks at shared memory. */
void spinner_relax(struct spinner *spinner);

/*
 * Whether the next step is a yield, although one has lately cost a whole time slice. Beside a thread that
 * does not give way in turn, sleeping is quicker, since a thread that wakes may preempt it.
 */
bool spinner_would_lose_core(const struct spinner *spinner);
