/* What the soak's conductor and its clients, the actors, share. A killed actor's successor takes its seat. */
#pragma once

#include <stdatomic.h>

#include "tests/fixtures/plugins/witness.h"
#include "tests/fixtures/support/system.h"

enum { MAX_SEATS = WITNESS_SENDERS, WINDOW = 32 };

/* An event is counted before it is caused, and again once it is over. */
struct episodes {
    _Atomic uint64_t begun, ended;
};

struct seat {
    _Atomic uint64_t numbers, succeeded, failed, refused;
    _Atomic uint64_t pause; /* the one that its actor has halted for */
    atomic_bool must_leave;
};

struct board {
    struct episodes deaths; /* of brokers */
    struct episodes drains;
    _Atomic uint64_t pause; /* nonzero while the actors are to halt */
    struct seat seats[MAX_SEATS];
};

extern struct board *board;
extern struct witness_record *witness;
