#include "client/polling.h"

#include <poll.h>
#include <sys/eventfd.h>

#include "shared/protocol/futex.h"
#include "shared/util/clock.h"

/* Sleeping and waking costs up to 50 us, so a wait several times as long gains little from spinning. */
#define LONGEST_SPIN (200 * MICROSECOND)

/* A spin that has been halved to less than this would catch almost no result, so it is left out. */
#define SHORTEST_SPIN (10 * MICROSECOND)

/* A wait that spinning ended paid off, unless other threads had the core for as long as a whole spin. */
#define LONGEST_USEFUL_SPIN (2 * LONGEST_SPIN)

/* A run that is shorter than this ends before a client that left its core to it could have woken again. */
#define SHORTEST_RUN_TO_YIELD_TO (25 * MICROSECOND)

/* After a longer pause between requests the cores are asleep, and waking one costs more than the run gains.
 */
#define BACK_TO_BACK_GAP LONGEST_SPIN

/* A futex is quicker than the socket, but does not report the broker's death, so its waits are short. */
#define LONGEST_FUTEX_WAIT (10 * MILLISECOND)

/* A process that is out of descriptors has no eventfd, and so notices polling_wake only this often. */
#define LONGEST_UNWAKEABLE_WAIT (10 * MILLISECOND)

void polling_reset(struct poller *poller)
{
    if (poller->wake_event >= 0)
        close(poller->wake_event);
    *poller = POLLER_INITIAL;
    poller->spin_time = LONGEST_SPIN;
}

void polling_prepare(struct poller *poller, const struct poll_target *target)
{
    if (poller->is_woken) {
        poller->is_woken = false;
        eventfd_read(poller->wake_event, &(eventfd_t){0});
    }
    if (target->is_wakeable && poller->wake_event < 0)
        poller->wake_event = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
}

/* The waiting thread sets the futex's word and then reads `is_woken`, so one of us sees the other. */
void polling_wake(struct poller *poller, const struct poll_target *target)
{
    if (!target->is_wakeable || atomic_exchange(&poller->is_woken, true))
        return;
    if (atomic_exchange(&target->shm->futex_waiting, 0))
        futex_wake(&target->shm->futex_waiting);
    eventfd_write(poller->wake_event, 1);
}

void polling_note_completion(struct poller *poller, const struct wire_completion_stats *stats)
{
    bool are_needed = stats->fills_cores && stats->running > SHORTEST_RUN_TO_YIELD_TO;
    atomic_store_explicit(&poller->cores_are_needed, are_needed, memory_order_relaxed);
}

/* The broker writes a completion and then reads this flag; with a fence each, one of us sees the other. */
void polling_ask_for_wakeup(struct wire_shm_header *shm)
{
    atomic_store_explicit(&shm->socket_waiting, 1, memory_order_relaxed);
    full_fence();
}

static bool is_over(const struct poller *poller, const struct poll_target *target)
{
    return atomic_load_explicit(target->entry, memory_order_relaxed) >= target->least ||
           atomic_load_explicit(&poller->is_woken, memory_order_relaxed);
}

/* A spinning client would take a core from a model that uses them all. */
static bool would_slow_the_run(const struct poller *poller, int64_t start)
{
    return poller->cores_are_needed && start - poller->last_wait_end < BACK_TO_BACK_GAP;
}

/* A contended broker would spend most of its time waking clients, so they spin whatever they have learnt. */
static bool spin(struct poller *poller, const struct poll_target *target, int64_t start, int64_t deadline)
{
    struct spinner *spinner = &poller->spinner;
    bool is_contended = atomic_load_explicit(&target->shm->contended, memory_order_relaxed);
    int64_t spin_time = is_contended ? LONGEST_SPIN : poller->spin_time;
    if (spin_time < SHORTEST_SPIN || would_slow_the_run(poller, start))
        return false;
    for (spinner_start(spinner, start); !is_over(poller, target); spinner_relax(spinner)) {
        if (spinner->burnt >= spin_time || spinner->now >= deadline)
            return false;
        if (!is_contended && spinner_would_lose_core(spinner))
            return false;
    }
    return true;
}

/* Each wait that was too long for spinning halves the next spin, and one short wait restores it. */
static void adapt_spin_time(struct poller *poller, bool has_spun)
{
    bool spinning_pays = poller->last_wait < (has_spun ? LONGEST_USEFUL_SPIN : LONGEST_SPIN);
    poller->spin_time = spinning_pays ? LONGEST_SPIN : poller->spin_time / 2;
}

/* If the last wait outlasted the futex, this one probably will too. */
static bool wait_on_futex(const struct poller *poller, const struct poll_target *target, int64_t deadline)
{
    _Atomic uint32_t *word = &target->shm->futex_waiting;
    int64_t time = MIN(deadline - clock_now(), LONGEST_FUTEX_WAIT);
    if (time <= 0 || poller->last_wait > LONGEST_FUTEX_WAIT)
        return false;
    atomic_store_explicit(word, 1, memory_order_relaxed);
    full_fence();
    if (!is_over(poller, target))
        futex_wait(word, 1, time);
    atomic_store_explicit(word, 0, memory_order_relaxed);
    return is_over(poller, target);
}

static void wait_on_socket(const struct poller *poller, const struct poll_target *target, int64_t deadline)
{
    struct pollfd files[] = {{target->socket, POLLIN, 0}, {poller->wake_event, POLLIN, 0}};
    if (target->is_wakeable && poller->wake_event < 0)
        deadline = MIN(deadline, clock_now() + LONGEST_UNWAKEABLE_WAIT);
    polling_ask_for_wakeup(target->shm);
    if (!is_over(poller, target))
        poll(files, target->is_wakeable ? 2 : 1, clock_ms_until(deadline));
    atomic_store_explicit(&target->shm->socket_waiting, 0, memory_order_relaxed);
}

bool polling_wait(struct poller *poller, const struct poll_target *target, int64_t deadline, int64_t *now)
{
    int64_t start = clock_now();
    bool has_spun = spin(poller, target, start, deadline);
    bool uses_socket = !has_spun && !wait_on_futex(poller, target, deadline);
    if (uses_socket)
        wait_on_socket(poller, target, deadline);
    *now = has_spun ? poller->spinner.now : clock_now();
    poller->last_wait = *now - start;
    poller->last_wait_end = *now;
    adapt_spin_time(poller, has_spun);
    return uses_socket;
}
