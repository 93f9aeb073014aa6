/*
 * Remembers what was running when brokers crashed, and says what follows from it; docs/faults.md has the
 * rules. The supervisor writes it, and each broker inherits a copy that never changes.
 */
#pragma once

#include "shared/protocol/status_page.h"
#include "shared/util/clock.h"

enum blame {
    BLAME_LOAD,    /* the model was being loaded, while the broker started or on demand */
    BLAME_REQUEST, /* one request of this model, and nothing else */
    BLAME_MODEL,   /* several of its requests */
    BLAME_SHARED   /* this model or another */
};

struct crash_record {
    int64_t time;
    enum blame blame;
    struct sender sender; /* these two are a request's, and otherwise 0 */
    uint64_t fingerprint;
    char model[IMUX_MAX_NAME + 1];
};

enum { CRASH_HISTORY_LENGTH = 256 };

/* Starts zeroed. The newest record replaces the oldest. */
struct crash_history {
    struct crash_record records[CRASH_HISTORY_LENGTH];
    size_t records_ever;
};

void crash_history_add(struct crash_history *crash_history, const struct crash_record *record);

/* What the crash history means for one version of a model. All times are 0 for a model with a clean record.
 */
struct quarantine {
    int64_t until; /* its requests are judged, and fingerprinted */
    int64_t
        isolation; /* for this long after a restart they run one at a time, so that a crash has one cause */
    int64_t isolated_until; /* set once the broker serves, since other models may load for long */
    int64_t disabled_until;
    bool crashes_loading;
    const struct crash_history *crash_history;
    const char *model;
    int64_t since;
};

/* Crashes from before `since` are forgiven. It keeps the two pointers. */
void quarantine_init(struct quarantine *quarantine, const struct crash_history *crash_history,
                     const char *model, int64_t since, int64_t now);

/* IMUX_QUARANTINED while the whole model is disabled. */
imux_status quarantine_check_model(const struct quarantine *quarantine, int64_t now, imux_error *error);

/* Also if the request, or its sender, is refused. */
imux_status quarantine_check_request(const struct quarantine *quarantine, struct sender sender,
                                     uint64_t fingerprint, int64_t now, imux_error *error);
