#include "broker/supervisor/watchdog.h"

#include "shared/util/util.h"

/* How long an interrupted run gets to return. */
#define GRACE (2 * VIGIL_PERIOD)
#define NUDGE_PERIOD (5 * SECOND)
#define TIME_TO_UNLOAD (10 * SECOND)

static enum finding look_at_run(struct sighting *sighting, struct activity *activity, int64_t step)
{
    int64_t since = activity->since;
    *sighting = (struct sighting){since, since == sighting->since ? sighting->time + step : 0};
    if (!since || !activity->hang_time || sighting->time < activity->hang_time)
        return FOUND_NOTHING;
    if (sighting->time < activity->hang_time + GRACE)
        return FOUND_DOUBT;
    activity->is_culprit = true;
    return activity->kind == ACTIVITY_RUNNING ? FOUND_HUNG_RUN : FOUND_HUNG_LOAD;
}

/* A broker that is closing has no control thread to answer with. */
static enum finding listen_for_heartbeat(struct vigil *vigil, const struct status_page *page, int64_t step)
{
    uint64_t heartbeat = page->heartbeat;
    bool is_expected = page->state <= BROKER_DRAINING;
    vigil->silence = heartbeat == vigil->heartbeat && is_expected ? vigil->silence + step : 0;
    vigil->heartbeat = heartbeat;
    if (vigil->hang_time > 0 && vigil->silence > NUDGE_PERIOD + MAX(vigil->hang_time, NUDGE_PERIOD))
        return FOUND_NO_HEARTBEAT;
    return vigil->silence > NUDGE_PERIOD ? FOUND_DOUBT : FOUND_NOTHING;
}

enum finding vigil_look(struct vigil *vigil, struct status_page *page, int64_t now)
{
    int64_t step = MIN(now - vigil->last_look, 2 * VIGIL_PERIOD);
    vigil->last_look = now;
    vigil->stopping += vigil->is_told_to_stop || page->is_told_to_stop ? step : 0;
    vigil->failing += page->state == BROKER_FAILED ? step : 0;
    if (vigil->stopping > vigil->drain_time + TIME_TO_UNLOAD || vigil->failing > SECOND)
        return FOUND_OVERSTAY;
    enum finding worst = listen_for_heartbeat(vigil, page, step);
    for (size_t i = 0; i < STATUS_PAGE_ACTIVITIES; i++) {
        enum finding found = look_at_run(&vigil->runs[i], &page->activities[i], step);
        worst = MAX(worst, found);
    }
    return worst;
}
