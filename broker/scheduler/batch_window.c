#include "broker/scheduler/batch_window.h"

#include "shared/util/clock.h"
#include "shared/util/util.h"

#define LONGEST_WAIT (2 * MILLISECOND)

size_t batch_window_awaited(struct batch_window *batch_window, int64_t now)
{
    if (batch_window->awaited > 0 && now > batch_window->until) {
        batch_window->awaited = 0;
        batch_window->round++;
    }
    return batch_window->awaited;
}

/* Waiting can save at most the time of a run, so it lasts no longer. */
void batch_window_note_departure(struct batch_window *batch_window, struct client_history *client,
                                 int64_t now, int64_t run_time)
{
    if (client->left)
        return;
    batch_window_awaited(batch_window, now);
    client->left = batch_window;
    client->round = batch_window->round;
    client->due_back = now + MIN(run_time, LONGEST_WAIT);
    if (client->is_closed_loop) {
        batch_window->awaited++;
        batch_window->until = MAX(batch_window->until, client->due_back);
    }
}

void batch_window_note_arrival(const struct batch_window *batch_window, struct client_history *client,
                               int64_t now)
{
    struct batch_window *left = client->left;
    if (!left)
        return;
    if (client->is_closed_loop && client->round == left->round)
        left->awaited--;
    client->is_closed_loop = left == batch_window && now <= client->due_back;
    client->left = NULL;
}
