/*
 * Decides how long a model's next batch waits for more jobs. A closed-loop client sends its next request as
 * soon as it has a result, so the window stays open for those of the last batch's clients that did so the
 * time before. A lone client has nobody else to wait for, and so never waits.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Each queue has one. Both structs start zeroed. */
struct batch_window {
    size_t awaited;
    int64_t until;
    uint64_t round; /* a client that is late belongs to an earlier one */
};

/* Each account has one. */
struct client_history {
    struct batch_window *left; /* where its last batch ended, until it submits again */
    uint64_t round;
    int64_t due_back;
    bool is_closed_loop;
};

/* Gives up on the awaited if their time has passed, and returns how many are left. */
size_t batch_window_awaited(struct batch_window *batch_window, int64_t now);

/* The client's only job has ended. */
void batch_window_note_departure(struct batch_window *batch_window, struct client_history *client,
                                 int64_t now, int64_t run_time);

/* The client has a new job, for this window's model. */
void batch_window_note_arrival(const struct batch_window *batch_window, struct client_history *client,
                               int64_t now);
