/* The control thread: connections, deaths, signals and the engine's tick. */
#pragma once

#include <signal.h>

#include "broker/transport/endpoint.h"
#include "broker/transport/peer.h"

struct control {
    struct engine *engine;
    const struct endpoint *endpoint;
    struct list peers; /* changes under the engine's lock */
    int epoll, signals, stop;
    int stop_signals;
    pthread_t thread;
    bool is_running;
};

/* The supervisor's request to interrupt overdue runs, and to show a sign of life. */
#define CONTROL_NUDGE SIGUSR1

sigset_t control_stop_signals(void);

/* Blocks the signals that the thread handles. Call it before any thread exists. */
void control_block_signals(void);

/* `control` is zeroed, but for its empty `peers`. Call control_stop whatever it returns. */
imux_status control_start(struct control *control, struct engine *engine, const struct endpoint *endpoint,
                          imux_error *error);

/* Drops every peer. */
void control_stop(struct control *control);
