/* The control thread: connections, clients' exits, signals and the engine's tick. */
#pragma once

#include "broker/engine/reclaimer.h"
#include "broker/models/tasks.h"
#include "broker/transport/nng_lane.h"
#include "broker/transport/signals.h"

/* The caller sets the first group of fields, and zeroes the rest. */
struct control {
    const struct config *config;
    struct engine *engine;
    struct endpoint *endpoint;
    struct peer_table *peers;
    struct nng_lane *lane;
    struct reclaimer *reclaimer;
    struct task_queue *tasks;

    struct overflow_ids overflow;
    int64_t next_sweep; /* for handshakes that are overdue, and to accept again */
    bool is_accepting, has_paused_before;
    int epoll, signals, stop;
    struct stop_signals stop_signals;
    imux_error failure; /* why it has made the broker stop, if it has */
    pthread_t thread;
    bool is_running;
};

/* Call control_stop whatever it returns. */
imux_status control_start(struct control *control, imux_error *error);

/* The thread waits for `descriptor` too, and `source` tells it what that is. */
bool control_add_source(const struct control *control, int descriptor, const enum source_kind *source);

/* Drops every peer. */
void control_stop(struct control *control);
