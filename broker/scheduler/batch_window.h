/*
 * Knows whom a model's next batch is worth waiting for: the clients of its last one that came straight back
 * the time before. A lone client is the only one that it can wait for, so it never waits.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A model's. Both structs start zeroed. */
struct gathering {
    size_t awaited;
    int64_t until;
    uint64_t round; /* a client that is late belongs to an earlier one */
};

/* A client's. */
struct regular {
    struct gathering *left; /* where its last batch ended, until it submits again */
    uint64_t round;
    int64_t due_back;
    bool comes_straight_back;
};

/* Gives up on the awaited if their time has passed, and returns how many are left. */
size_t gathering_awaited(struct gathering *gathering, int64_t now);

/* The client's only job has ended. */
void gathering_note_departure(struct gathering *gathering, struct regular *client, int64_t now,
                              int64_t run_time);

/* The client has a new job, for this gathering's model. */
void gathering_note_arrival(const struct gathering *gathering, struct regular *client, int64_t now);
