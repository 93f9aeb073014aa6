/* Counts the signals that ask for a stop. The first drains, and the second exits at once. */
#pragma once

#include "shared/util/clock.h"

/* Starts zeroed. */
struct stop_signals {
    int count;
    int last;
    int64_t time;
};

/*
 * False for an echo of the last. timeout(1) signals its child and then its group, and a wrapper may pass on a
 * Ctrl-C that the terminal has delivered too.
 */
static inline bool stop_signals_add(struct stop_signals *signals, int signal, int64_t now)
{
    if (signal == signals->last && now - signals->time < 100 * MILLISECOND)
        return false;
    *signals = (struct stop_signals){signals->count + 1, signal, now};
    return true;
}
