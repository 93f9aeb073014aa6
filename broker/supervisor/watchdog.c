#include "broker/supervisor/watchdog.h"

#include "shared/util/util.h"

/* How long an interrupted run gets to return. */
#define GRACE (2 * WATCHDOG_PERIOD)
#define PING_PERIOD (5 * SECOND)
#define TIME_TO_UNLOAD (10 * SECOND)

static enum verdict look_at_run(struct run_timer *run_timer, struct thread_status *thread, int64_t step)
{
    int64_t since = thread->since;
    *run_timer = (struct run_timer){since, since == run_timer->since ? run_timer->time + step : 0};
    if (!since || !thread->hang_time || run_timer->time < thread->hang_time)
        return VERDICT_HEALTHY;
    if (run_timer->time < thread->hang_time + GRACE)
        return VERDICT_PING;
    thread->has_faulted = true;
    return thread->kind == ACTIVITY_RUNNING ? VERDICT_HUNG_RUN : VERDICT_HUNG_LOAD;
}

/* A broker that is closing has no control thread to answer with. */
static enum verdict listen_for_heartbeat(struct watchdog *watchdog, const struct status_page *page,
                                         int64_t step)
{
    uint64_t heartbeat = page->heartbeat;
    bool is_expected = page->state <= BROKER_DRAINING;
    watchdog->silence = heartbeat == watchdog->heartbeat && is_expected ? watchdog->silence + step : 0;
    watchdog->heartbeat = heartbeat;
    if (watchdog->hang_time > 0 && watchdog->silence > PING_PERIOD + MAX(watchdog->hang_time, PING_PERIOD))
        return VERDICT_NO_HEARTBEAT;
    return watchdog->silence > PING_PERIOD ? VERDICT_PING : VERDICT_HEALTHY;
}

enum verdict watchdog_check(struct watchdog *watchdog, struct status_page *page, int64_t now)
{
    int64_t step = MIN(now - watchdog->last_look, 2 * WATCHDOG_PERIOD);
    watchdog->last_look = now;
    watchdog->stopping += watchdog->is_told_to_stop || page->is_told_to_stop ? step : 0;
    watchdog->failing += page->state == BROKER_FAILED ? step : 0;
    if (watchdog->stopping > watchdog->drain_time + TIME_TO_UNLOAD || watchdog->failing > SECOND)
        return VERDICT_EXIT_OVERDUE;
    enum verdict worst = listen_for_heartbeat(watchdog, page, step);
    for (size_t i = 0; i < STATUS_PAGE_THREADS; i++) {
        enum verdict found = look_at_run(&watchdog->runs[i], &page->threads[i], step);
        worst = MAX(worst, found);
    }
    return worst;
}
