#include "broker/engine/polling.h"

#include "broker/core/admission.h"

/* About what it costs to wake a sleeping thread. A shorter job is run by whichever thread is awake. */
#define SHORT_JOB (50 * MICROSECOND)

/* A client is hot if it comes back within this many spin times, which allows for two wake-ups on its way. */
enum { HOT_WITHIN_SPINS = 4 };

/* How often the poll set is reviewed. It is long enough to measure a rate of requests over. */
#define REVIEW_PERIOD (10 * MILLISECOND)

/* Each polled ring slows every scan, so a client that is quiet for this much beyond the spin time is dropped.
 */
#define QUIET_TIME (20 * MILLISECOND)

/* With requests closer together than this, waking the clients would be most of the broker's work. */
#define CLIENT_WAKEUP_COST (16 * MICROSECOND)

/* With this many clients, whoever takes a spinning thread's core is probably one of them, and gives it back.
 */
enum { MIN_CONTENDED = 3 };

/* With more clients than cores, the next record mostly comes from the one that is running. So between two
 * scans, which take longer with each client, only the ring that gave the last record is read. */
#define SCAN_PAUSE_PER_CLIENT (MICROSECOND / 25)
#define LONGEST_SCAN_PAUSE (5 * MICROSECOND)

void polling_init(struct polling *polling, struct core *core, int64_t spin, int64_t now)
{
    *polling = (struct polling){.core = core, .spin = spin, .last_active = now};
}

static void note_activity(struct polling *polling, struct client *client, int64_t now)
{
    client->intake.last_active = polling->last_active = now;
    if (polling->spin > 0 && client->intake.is_hot && !client->lifetime.has_ended)
        poll_set_add(&polling->core->polled, client);
}

static void read_ring(struct polling *polling, struct client *client, int64_t now)
{
    if (!admission_read_ring(polling->core, client, now))
        return;
    client->intake.is_hot = true;
    client->intake.last_active = polling->last_active = now;
    if (client->intake.polled)
        polling->core->polled.latest = client;
}

/* Polling pays if this client comes back quickly, or if the broker is busy anyway. */
void polling_receive(struct polling *polling, struct client *client, const void *record, size_t size,
                     int64_t now)
{
    client->intake.is_hot = now - client->intake.last_active < HOT_WITHIN_SPINS * polling->spin ||
                            now - polling->last_active < polling->spin / 2;
    scheduler_advance(&polling->core->scheduler, now);
    admission_receive(polling->core, client, record, size, now);
    note_activity(polling, client, now);
}

/* The client writes its ring and then reads the flag; with a fence each, one of us sees the other. */
static void stop_polling(struct polling *polling, int64_t quiet_since, int64_t now)
{
    struct poll_set *set = &polling->core->polled;
    for (size_t i = set->count; i-- > 0;) {
        struct client *client = set->entries[i].client;
        if (client->intake.last_active >= quiet_since)
            continue;
        poll_set_remove(set, client);
        full_fence();
        read_ring(polling, client, now);
    }
}

static void review_poll_set(struct polling *polling, int64_t now)
{
    struct core *core = polling->core;
    uint64_t admitted = core->page->by_ring + core->page->by_nng;
    bool is_fast =
        (int64_t)(admitted - polling->admitted_before) * CLIENT_WAKEUP_COST > now - polling->rate_since;
    stop_polling(polling, now - polling->spin - QUIET_TIME, now);
    poll_set_mark_contended(&core->polled, is_fast && core->polled.count >= MIN_CONTENDED);
    polling->rate_since = now;
    polling->admitted_before = admitted;
}

void polling_scan(struct polling *polling, int64_t now)
{
    struct poll_set *set = &polling->core->polled;
    if (set->latest)
        ring_prefetch(&set->latest->intake.ring);
    polling->last_scan = now;
    for (size_t i = set->count; i-- > 0;)
        if (poll_entry_is_ready(&set->entries[i]))
            read_ring(polling, set->entries[i].client, now);
    if (now - polling->rate_since > REVIEW_PERIOD)
        review_poll_set(polling, now);
}

void polling_poll(struct polling *polling, int64_t now)
{
    struct poll_set *set = &polling->core->polled;
    polling->last_poll = now;
    scheduler_advance(&polling->core->scheduler, now);
    if (!set->latest ||
        now - polling->last_scan >= MIN((int64_t)set->count * SCAN_PAUSE_PER_CLIENT, LONGEST_SCAN_PAUSE)) {
        polling_scan(polling, now);
        return;
    }
    ring_prefetch(&set->latest->intake.ring);
    if (poll_entry_is_ready(set->latest->intake.polled))
        read_ring(polling, set->latest, now);
}

bool polling_continue(struct polling *polling, const struct spinner *spinner, int64_t start)
{
    bool may_give_up = polling->spin < POLLING_TICK && polling->core->polled.count < MIN_CONTENDED;
    if (spinner->now - MAX(start, polling->last_active) <= polling->spin &&
        !(may_give_up && spinner_would_lose_core(spinner)))
        return true;
    stop_polling(polling, NEVER, spinner->now);
    return false;
}

/* A job that can be batched would take the others in its queue along. */
bool polling_may_run_inline(const struct job *job, int64_t inline_since, int64_t now)
{
    return now - inline_since < SHORT_JOB &&
           (job->fit.rows ? job->queue->waiting_time : job->estimate) <= SHORT_JOB;
}

/* A lone client that waits for a long job sends nothing meanwhile, so no worker is woken to poll its ring. */
void polling_begin_batch(struct polling *polling, const struct batch *batch, int64_t now)
{
    const struct core *core = polling->core;
    if (batch->estimate <= SHORT_JOB)
        return;
    bool is_alone = core->polled.count == 1 && request_of(batch->members[0])->client->intake.polled;
    if (--polling->awake == 0 && is_alone && !scheduler_has_work(&core->scheduler))
        stop_polling(polling, NEVER, now);
}

void polling_end_batch(struct polling *polling, const struct batch *batch, int64_t now)
{
    polling->awake += batch->estimate > SHORT_JOB;
    for (size_t i = 0; i < batch->count; i++)
        note_activity(polling, request_of(batch->members[i])->client, now);
}

void polling_note_wakeups(struct polling *polling, int64_t now)
{
    polling->last_active = now;
}

bool polling_is_due(const struct polling *polling, int64_t now)
{
    return !scheduler_has_work(&polling->core->scheduler) || now - polling->last_poll > SHORT_JOB;
}

/* The further workers are for models that long jobs would keep waiting. Short jobs do not need them. */
bool polling_needs_worker(const struct polling *polling)
{
    const struct scheduler *scheduler = &polling->core->scheduler;
    return (scheduler_has_work(scheduler) && polling->awake < scheduler->shared_workers) ||
           (polling->awake == 0 && polling_is_active(polling));
}

bool polling_needs_ticks(const struct polling *polling, uint32_t being_woken)
{
    return polling_is_active(polling) ||
           (scheduler_has_work(&polling->core->scheduler) && polling->awake > being_woken);
}

bool polling_recover_from_stall(struct polling *polling, int64_t now)
{
    if (now - polling->last_poll <= POLLING_TICK / 2)
        return false;
    polling_scan(polling, now);
    return scheduler_has_work(&polling->core->scheduler);
}
