/*
 * Tells a broker that hangs from one that is slow. It counts only time that it has seen pass, so a broker
 * that was stopped, or a machine that slept, is not taken for hung.
 */
#pragma once

#include "shared/protocol/status_page.h"
#include "shared/util/clock.h"

#define WATCHDOG_PERIOD (200 * MILLISECOND)

enum verdict {
    VERDICT_HEALTHY,
    VERDICT_PING,      /* then the broker interrupts overdue runs, and adds to its heartbeat */
    VERDICT_HUNG_RUN,  /* that thread's status is marked as faulted */
    VERDICT_HUNG_LOAD, /* likewise */
    VERDICT_NO_HEARTBEAT,
    VERDICT_EXIT_OVERDUE /* it should have exited, but is held up, as by a load */
};

/* Starts zeroed but for the two settings, anew for each broker. */
struct watchdog {
    int64_t hang_time; /* the broker's own; 0 for no limit */
    int64_t drain_time;
    bool is_told_to_stop; /* by the supervisor, which a hung broker does not show on its page */
    int64_t last_look;
    int64_t stopping, failing; /* for how long */
    uint64_t heartbeat;
    int64_t silence;
    struct run_timer {
        int64_t since, time;
    } runs[STATUS_PAGE_THREADS];
};

/* Call it about every WATCHDOG_PERIOD. */
enum verdict watchdog_check(struct watchdog *watchdog, struct status_page *page, int64_t now);
