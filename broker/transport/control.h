/* The control thread: connections, deaths, signals and the engine's tick. */
#pragma once

#include <signal.h>

#include "broker/transport/endpoint.h"
#include "broker/transport/peer_table.h"
#include "broker/transport/stop_signals.h"

struct control {
    struct engine *engine;
    const struct endpoint *endpoint;
    const struct config *config;
    struct overflow_ids overflow;
    struct peer_table peers;
    int64_t next_sweep; /* for handshakes that are overdue, and to accept again */
    bool is_accepting, has_paused_before;
    int epoll, signals, stop;
    struct stop_signals stop_signals;
    pthread_t thread;
    bool is_running;
};

/* The supervisor's request to interrupt overdue runs, and to show a sign of life. */
#define PING_SIGNAL SIGUSR1

sigset_t control_stop_signals(void);

/* Blocks the signals that the thread handles. Call it before any thread exists. */
void control_block_signals(void);

/* `control` is zeroed, but for its initialized `peers`. Call control_stop whatever it returns. */
imux_status control_start(struct control *control, const struct config *config, struct engine *engine,
                          const struct endpoint *endpoint, imux_error *error);

/* The thread waits for `descriptor` too, and `source` tells it what that is. */
bool control_add_source(const struct control *control, int descriptor, const enum source_kind *source);

/* Drops every peer. */
void control_stop(struct control *control);
