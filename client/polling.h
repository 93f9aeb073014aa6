/*
 * The client's polling policy. It alone decides how the thread that waits for the broker's next completion
 * does so: first by spinning, then on a futex, and then on the control socket.
 */
#pragma once

#include "shared/protocol/spinner.h"
#include "shared/protocol/wire.h"

/* What one client has learnt from its earlier waits. One thread at a time waits. */
struct poller {
    struct spinner spinner;
    int64_t spin_time;
    int64_t last_wait, last_wait_end;
    atomic_bool cores_are_needed; /* by the last result's run; the waiting thread reads it without the lock */
    atomic_bool is_woken;         /* by polling_wake, during this wait */
    int wake_event;               /* an eventfd, or -1 until a wait first needs it */
};

#define POLLER_INITIAL ((struct poller){.wake_event = -1})

/* What to wait for: `*entry`, in the completion ring, reaching `least`. */
struct poll_target {
    struct wire_shm_header *shm;
    int socket;
    const _Atomic uint64_t *entry;
    uint64_t least;
    bool is_wakeable; /* polling_wake must end the wait too */
};

/* Starts afresh, and closes the eventfd, which a forked child must not share. */
void polling_reset(struct poller *poller);

void polling_note_completion(struct poller *poller, const struct wire_completion_stats *stats);

/* Called with the client's lock, before each wait. */
void polling_prepare(struct poller *poller, const struct poll_target *target);

/*
 * Called without the client's lock, and may return early. It sets `*now`, and returns whether it slept on the
 * socket, which then may have a wake-up or a hang-up to read.
 */
bool polling_wait(struct poller *poller, const struct poll_target *target, int64_t deadline, int64_t *now);

/* Called with the lock, by another thread. Ends the wait, if it is wakeable. */
void polling_wake(struct poller *poller, const struct poll_target *target);

/* Asks the broker to write to the control socket after its next completion. */
void polling_ask_for_wakeup(struct wire_shm_header *shm);
