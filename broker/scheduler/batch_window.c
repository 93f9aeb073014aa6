#include "broker/scheduler/batch_window.h"

#include "shared/util/clock.h"
#include "shared/util/util.h"

#define LONGEST_WAIT (2 * MILLISECOND)

size_t gathering_awaited(struct gathering *gathering, int64_t now)
{
    if (gathering->awaited > 0 && now > gathering->until) {
        gathering->awaited = 0;
        gathering->round++;
    }
    return gathering->awaited;
}

/* Waiting can save at most the time of a run, so it lasts no longer. */
void gathering_note_departure(struct gathering *gathering, struct regular *client, int64_t now,
                              int64_t run_time)
{
    if (client->left)
        return;
    gathering_awaited(gathering, now);
    client->left = gathering;
    client->round = gathering->round;
    client->due_back = now + MIN(run_time, LONGEST_WAIT);
    if (client->comes_straight_back) {
        gathering->awaited++;
        gathering->until = MAX(gathering->until, client->due_back);
    }
}

void gathering_note_arrival(const struct gathering *gathering, struct regular *client, int64_t now)
{
    struct gathering *left = client->left;
    if (!left)
        return;
    if (client->comes_straight_back && client->round == left->round)
        left->awaited--;
    client->comes_straight_back = left == gathering && now <= client->due_back;
    client->left = NULL;
}
