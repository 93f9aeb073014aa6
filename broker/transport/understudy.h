/*
 * Keeps the second of nng's two task threads out of the way while records keep coming. nng passes a message
 * through several callbacks, and wakes an idle thread for each, which costs more than all the rest. It cannot
 * be run with one thread, and a second is needed anyway for when the first is held up.
 */
#pragma once

#include <nng/nng.h>
#include <semaphore.h>
#include <stdatomic.h>

struct understudy {
    nng_aio *task; /* its callback occupies the thread */
    sem_t cue;
    atomic_bool is_resting;
    atomic_int calls;            /* under way */
    _Atomic int64_t last_record; /* when it came */
    _Atomic int64_t busy_since;  /* the same, but 0 once it has been dealt with */
};

/* Returns nng's error number. `understudy` starts zeroed. Call understudy_stop whatever it returns. */
int understudy_start(struct understudy *understudy);
void understudy_stop(struct understudy *understudy);

/* Around the handling of a record, under the engine's lock, while the other task thread runs no job. */
void understudy_begin_record(struct understudy *understudy, int64_t now);

static inline void understudy_end_record(struct understudy *understudy)
{
    atomic_store_explicit(&understudy->busy_since, 0, memory_order_relaxed);
}

/* Around something that takes time, during which nng has the thread back. */
void understudy_begin_call(struct understudy *understudy);

static inline void understudy_end_call(struct understudy *understudy)
{
    understudy->calls--;
}
