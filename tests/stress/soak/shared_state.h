/* What the soak's main process and its clients share. A killed client's successor takes its slot. */
#pragma once

#include <stdatomic.h>

#include "tests/fixtures/plugins/recorder.h"
#include "tests/fixtures/support/system.h"

enum { MAX_SLOTS = RECORDER_SENDERS, WINDOW = 32 };

/* An event is counted before it is caused, and again once it is over. */
struct event_counts {
    _Atomic uint64_t begun, ended;
};

struct slot {
    _Atomic uint64_t numbers, succeeded, failed, refused;
    _Atomic uint64_t pause; /* the one that its client has halted for */
    atomic_bool must_leave;
};

struct shared_state {
    struct event_counts deaths; /* of brokers */
    struct event_counts drains;
    _Atomic uint64_t pause; /* nonzero while the clients are to halt */
    struct slot slots[MAX_SLOTS];
};

extern struct shared_state *shared;
extern struct recorder_log *recorder;
