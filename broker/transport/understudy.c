#include "broker/transport/understudy.h"

#include "shared/util/clock.h"

/* The longest that a short job which turns out long keeps the broker from receiving. */
#define LOOK_PERIOD (10 * MILLISECOND)
#define HELD_UP MILLISECOND
/* With records further apart than this, the looks would cost more than they save. */
#define LONGEST_GAP (60 * MILLISECOND)

static bool may_rest(const struct understudy *understudy, int64_t now)
{
    int64_t busy_since = understudy->busy_since;
    return understudy->calls == 0 && now - understudy->last_record < LONGEST_GAP &&
           (!busy_since || now - busy_since < HELD_UP);
}

static void rest(void *argument)
{
    struct understudy *understudy = argument;
    for (int64_t now; may_rest(understudy, now = clock_now());) {
        struct timespec until = clock_timespec(now + LOOK_PERIOD);
        if (sem_clockwait(&understudy->cue, CLOCK_MONOTONIC, &until) == 0)
            break;
    }
    understudy->is_resting = false;
}

int understudy_start(struct understudy *understudy)
{
    sem_init(&understudy->cue, 0, 0);
    return nng_aio_alloc(&understudy->task, rest, understudy);
}

void understudy_stop(struct understudy *understudy)
{
    understudy_begin_call(understudy);
    nng_aio_free(understudy->task);
    sem_destroy(&understudy->cue);
}

void understudy_begin_record(struct understudy *understudy, int64_t now)
{
    bool is_steady = now - understudy->last_record < LONGEST_GAP;
    atomic_store_explicit(&understudy->last_record, now, memory_order_relaxed);
    atomic_store_explicit(&understudy->busy_since, now, memory_order_relaxed);
    if (!is_steady || understudy->calls > 0 || understudy->is_resting || !nng_aio_begin(understudy->task))
        return;
    understudy->is_resting = true;
    nng_aio_finish(understudy->task, 0);
}

void understudy_begin_call(struct understudy *understudy)
{
    understudy->calls++;
    if (understudy->is_resting)
        sem_post(&understudy->cue);
}
