/* What the parts of the simulation share: the broker, the clock and the random numbers. */
#pragma once

#include "tests/fixtures/support/test.h"
#include "tests/fixtures/threadless/broker.h"

enum { MODELS = 3, CLIENTS = 5, CLASSES = 2, WINDOW = 8, WORKERS = 3 };

/* What the runs must have met, or the simulation would prove less than it claims. */
enum event {
    SUCCEEDED,
    BATCHED,
    BATCH_SPLIT,
    LINK_FOLLOWED,
    LINK_FAILED,
    EXPIRED,
    CANCELLED,
    REPLACED,
    REPLACED_ACROSS_VERSIONS,
    RAN_ON_OLD_VERSION,
    MODEL_ABSENT,
    WEIGHTS_UPDATED,
    DIED_WHILE_RUNNING,
    TOOK_THE_RING,
    WAITED_FOR_A_LOAD,
    DRAINED_WHILE_BUSY,
    EVENTS
};

extern struct world {
    uint64_t seed, random, step;
    int64_t now;
    uint64_t events[EVENTS];
    uint64_t trace; /* a hash of every outcome, in order */
    const char *plugin;
    struct batch batches[WORKERS]; /* with a count of 0 while the worker is idle */
    struct threadless_broker broker;
} world;

static struct core *const core = &world.broker.engine.core;
static struct polling *const polling = &world.broker.engine.polling;
static const char *const model_names[MODELS] = {"a", "b", "c"};

static inline uint64_t draw(uint64_t bound)
{
    return test_random(&world.random, bound);
}

static inline bool one_in(uint64_t count)
{
    return draw(count) == 0;
}

/* Check's own assertions write to a file even when they hold. */
#define verify(condition)                                                                                    \
    do {                                                                                                     \
        if (!(condition))                                                                                    \
            ck_abort_msg("seed %lu, step %lu: %s", world.seed, world.step, #condition);                      \
    } while (0)
