/*
 * The broker's polling policy. It alone decides whose rings are polled, for how long a worker polls before it
 * sleeps, and when a thread is woken. Call everything with the engine's lock held.
 */
#pragma once

#include "broker/core/core.h"
#include "shared/protocol/spinner.h"
#include "shared/util/clock.h"

/* The period of the engine's timer. It bounds how late a deadline is noticed, or a job that was misjudged. */
#define POLLING_TICK MILLISECOND

struct polling {
    struct core *core;
    int64_t spin;   /* how long rings are polled without work; with 0 they never are */
    uint32_t awake; /* threads that will look at the rings and queues again within microseconds */
    int64_t last_active, last_poll, last_scan;
    int64_t rate_since; /* the start of the period over which requests are being counted */
    uint64_t admitted_before;
};

void polling_init(struct polling *polling, struct core *core, int64_t spin, int64_t now);

static inline bool polling_is_active(const struct polling *polling)
{
    return polling->core->polled.count > 0;
}

/* Rings */

/* Admits a record that came over nng, and polls its client's ring if the next is likely to come soon. */
void polling_receive(struct polling *polling, struct client *client, const void *record, size_t size,
                     int64_t now);

/* Admits the records of every polled ring. */
void polling_scan(struct polling *polling, int64_t now);

/* One step of a worker that is polling. */
void polling_poll(struct polling *polling, int64_t now);

/* Whether a worker that has polled without finding work since `start` goes on. If not, all flags are dropped.
 */
bool polling_continue(struct polling *polling, const struct spinner *spinner, int64_t start);

/* Threads */

/* Whether the job takes less time than waking a worker for it would. */
bool polling_may_run_inline(const struct job *job, int64_t inline_since, int64_t now);

/* Around the run of a batch. The second comes before the completions, so that a client's next request finds
 * its flag up. */
void polling_begin_batch(struct polling *polling, const struct batch *batch, int64_t now);
void polling_end_batch(struct polling *polling, const struct batch *batch, int64_t now);

/* A batch's clients have been woken, and only now can they send more. */
void polling_note_wakeups(struct polling *polling, int64_t now);

/* Whether a worker that has ended a batch polls before it starts the next. */
bool polling_is_due(const struct polling *polling, int64_t now);

bool polling_needs_worker(const struct polling *polling);

/* Whether the rings, or a waiting job, depend on an awake thread that may turn out to be held up. */
bool polling_needs_ticks(const struct polling *polling, uint32_t being_woken);

/* At each tick. If no thread has polled lately, it scans the rings, and returns whether a worker is needed.
 */
bool polling_recover_from_stall(struct polling *polling, int64_t now);
