/* The signals that the supervisor and the broker handle. */
#pragma once

#include <signal.h>
#include <stdbool.h>
#include <stdint.h>

/* The supervisor's request to interrupt overdue runs, to check the sockets, and to show a sign of life. */
#define PING_SIGNAL SIGUSR1

sigset_t signals_that_stop(void);

/* Those, and the ping. */
sigset_t signals_of_broker(void);

/* Blocks the broker's signals, so that they can be read. Call it before any thread exists. */
void signals_block(void);

/* Counts the signals that ask for a stop. The first drains, and the second exits at once. Starts zeroed. */
struct stop_signals {
    int count;
    int last;
    int64_t time;
};

/*
 * Returns false for an echo of the last. timeout(1) signals its child and then its group, and a wrapper may
 * pass on a Ctrl-C that the terminal has delivered too.
 */
bool stop_signals_add(struct stop_signals *signals, int signal, int64_t now);
