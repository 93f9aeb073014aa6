/* Works out, from a dead broker's status page, what to blame for its death. */
#pragma once

#include "broker/core/quarantine.h"
#include "broker/supervisor/watchdog.h"

struct exit_info {
    int wait_status;
    enum verdict verdict;  /* why the supervisor killed it, if it did */
    uint64_t oom_kills[2]; /* the machine's: the last two counts, since a large process takes time to die */
};

uint64_t crash_analysis_count_oom_kills(void);

/* Adds to the crash history, and describes the exit in one line. */
void crash_analysis_run(const struct exit_info *exit_info, const struct status_page *page,
                        struct crash_history *crash_history, struct crash_report *report);
