/*
 * Knows whom a model's next batch is worth waiting for: the clients of its last one that came straight back
 * the time before. A lone client is the only one that it can wait for, so it never waits.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A model's. Both structs start zeroed. */
struct batch_window {
    size_t awaited;
    int64_t until;
    uint64_t round; /* a client that is late belongs to an earlier one */
};

/* A client's. */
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

/* The client has a new job, for this gathering's model. */
void batch_window_note_arrival(const struct batch_window *batch_window, struct client_history *client,
                               int64_t now);
