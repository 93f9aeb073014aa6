/* Works out, from a dead broker's status page, what to blame for its death. */
#pragma once

#include "broker/core/quarantine.h"
#include "broker/supervisor/watchdog.h"

struct death {
    int wait_status;
    enum finding finding;  /* why the supervisor killed it, if it did */
    uint64_t oom_kills[2]; /* the machine's: the last two counts, since a large process takes time to die */
};

uint64_t autopsy_count_oom_kills(void);

/* Adds to the ledger, and describes the death in one line. */
void autopsy_perform(const struct death *death, const struct status_page *page, struct ledger *ledger,
                     struct crash_report *report);
