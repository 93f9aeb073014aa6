/* Wakes the clients that have completions, and tells those that have ended why. Nothing here blocks. */
#pragma once

#include "broker/core/client.h"

enum { MAX_DEFERRED_WAKEUPS = 256 };

struct wakeups {
    size_t count;
    struct wakeup {
        struct client *client;
        unsigned kinds;
    } entries[MAX_DEFERRED_WAKEUPS];
};

/* With the engine's lock held. Empties the core's list, and keeps those clients alive until wakeups_send. */
void wakeups_collect(struct wakeups *wakeups, struct list *to_wake);

/* It needs no lock. */
void wakeups_send(const struct wakeups *wakeups);
