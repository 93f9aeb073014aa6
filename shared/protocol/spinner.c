#include "shared/protocol/spinner.h"

#include <sched.h>

#include "shared/util/clock.h"
#include "shared/util/util.h"

/* What a yield is taken to cost the caller; any more went to other threads. */
#define YIELD_TIME MICROSECOND
/* Longer than a small request's round trip, which then makes no system call. */
#define BURST_TIME (8 * MICROSECOND)

/* A yield that takes this long gave the core to a thread that kept it for a whole time slice. */
#define TIME_SLICE (700 * MICROSECOND)
/* Trying again this rarely loses at most a few slices in a hundred. */
#define WARY_TIME (100 * MILLISECOND)

/* One wasted burst in this many waits costs next to nothing, and still notices when bursts pay again. */
enum { LONGEST_BACKOFF = 255 };

static void pause_core(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

void spinner_start(struct spinner *spinner, int64_t now)
{
    bool last_burst_paid = spinner->burst_end != 0;
    if (last_burst_paid)
        spinner->backoff /= 2;
    spinner->now = now;
    spinner->burnt = 0;
    spinner->burst_end = spinner->waits_without_burst ? 0 : now + BURST_TIME;
    spinner->waits_without_burst -= spinner->waits_without_burst > 0;
}

void spinner_relax(struct spinner *spinner)
{
    int64_t before = spinner->now;
    if (spinner->burst_end)
        pause_core();
    else
        sched_yield();
    spinner->now = clock_now();
    spinner->burnt += MIN(spinner->now - before, YIELD_TIME);
    if (!spinner->burst_end && spinner->now - before > TIME_SLICE)
        spinner->wary_until = spinner->now + WARY_TIME;
    if (spinner->burst_end && before >= spinner->burst_end) {
        spinner->burst_end = 0;
        spinner->waits_without_burst = spinner->backoff;
        spinner->backoff = MIN(4 * spinner->backoff + 1, LONGEST_BACKOFF);
    }
}

bool spinner_would_lose_core(const struct spinner *spinner)
{
    return !spinner->burst_end && spinner->now < spinner->wary_until;
}
