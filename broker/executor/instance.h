/*
 * Runs one request at a time on a model's back end. Tensors that the back end cannot use where they are,
 * being in the other memory, or unsafe in memory that a client can write, pass through the instance's staging
 * area.
 */
#pragma once

#include <stdatomic.h>

#include "broker/executor/staging.h"
#include "shared/abi/infermux_backend.h"
#include "shared/protocol/response.h"
#include "shared/util/clock.h"
#include "shared/util/list.h"

struct work {
    const imux_tensor *inputs; /* bound to the model's signature */
    const uint32_t *wanted;
    size_t wanted_count;
    imux_memory preferred;
    const imux_allocator *allocator;
    struct pins *pins;           /* may be NULL */
    _Atomic imux_status aborted; /* why nobody wants it any more; another thread may set it */
};

struct instance_output {
    imux_tensor tensor; /* as the client gets it */
    void *staged;       /* where the back end writes instead, or NULL */
    bool wanted;
};

struct stopwatch {
    int64_t started, last_read;
    int64_t running; /* in the back end */
};

struct instance {
    const struct loaded_model *model;
    void *state; /* the back end's own */
    struct staging staging;
    struct list idle_link; /* the scheduler's */

    /* The current run. Arrays follow the signature. */
    struct stopwatch stopwatch;
    const struct work *work;
    imux_batch batch;
    imux_tensor *inputs;
    struct instance_output *outputs;
    imux_tensor *merged_inputs, *merged_outputs; /* a batch's */
    struct response_output *allocations;
    struct response response;
    size_t staged_inputs_end;
    bool owes_copies;        /* completions have been written for copies that are still queued */
    imux_error output_error; /* the first, which says more than what the back end makes of it */
};

size_t instance_size(const imux_signature *signature);

/* Lays an instance out in a zeroed block of instance_size bytes. */
struct instance *instance_init(void *block, const struct loaded_model *model);

/*
 * On success the wanted `outputs` are complete, and their allocations in `response` are the caller's.
 * On failure none is left.
 */
imux_status instance_run(struct instance *instance, const struct work *work, imux_error *error);

static inline void instance_start_stopwatch(struct instance *instance)
{
    int64_t now = clock_now();
    instance->stopwatch = (struct stopwatch){now, now, 0};
}

/* Reading the clock is 1% of a small request, and without staging no time passes outside the back end. */
static inline int64_t instance_now(struct instance *instance)
{
    if (instance->staging.used > 0)
        instance->stopwatch.last_read = clock_now();
    return instance->stopwatch.last_read;
}

/* The steps of instance_run, for a caller that stages tensors itself. Any failure goes to instance_fail. */
imux_status instance_begin(struct instance *instance, imux_error *error);
imux_status instance_execute(struct instance *instance, const struct work *work, imux_error *error);
imux_status instance_fail(struct instance *instance, imux_error *error);

/* Releases the outputs of a run that succeeded, once no copy can write them any more. */
void instance_discard(struct instance *instance);

/* Allocates an output, whose size is set, through `response`. */
imux_status instance_place_output(struct instance *instance, uint32_t index, imux_memory preferred,
                                  imux_error *error);

/* May be called from any thread. */
void instance_interrupt(const struct instance *instance);
