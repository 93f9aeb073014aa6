/* One request, from its admission until its completion is delivered. */
#pragma once

#include "broker/core/client.h"
#include "broker/core/model_table.h"

/* An input that waits for another request's output. */
struct link {
    struct list link; /* in that request's `dependents` */
    struct request *request;
    uint32_t input;
    const char *output;
};

/* An input that lies in lent memory. */
struct loan_use {
    const struct region *region;
    const char *input;
};

/*
 * The engine's lock guards it, except that the thread which runs it writes its outcome. It is sized for the
 * limits, but only the first pages of the slots in use are ever touched.
 */
struct request {
    struct client *client; /* NULL while the slot is free */
    struct list link;      /* in its client's `unfinished` */
    struct job job;
    uint64_t number; /* the sequencer's */
    uint32_t slot;
    uint32_t latest_only;
    int64_t admitted, deadline;

    /* Its outcome */
    bool has_succeeded;
    imux_status failure; /* if it has not */
    struct wire_completion_stats stats;

    struct list deadline_link, aborted_link; /* in the core's `deadlines` and `aborted` */
    struct list failed_link;                 /* while its chain's failure is being passed down */
    struct list dependents;
    uint32_t link_count, unresolved, loan_count;
    uint32_t wanted[IMUX_MAX_TENSORS];
    imux_tensor inputs[IMUX_MAX_TENSORS];
    struct link links[IMUX_MAX_TENSORS];
    struct loan_use loans[IMUX_MAX_TENSORS];
};

static inline struct request *request_of(const struct work *work)
{
    return CONTAINER_OF(work, struct request, job.work);
}

/* Reads the model, inputs, outputs and links that follow `submit`. The caller checks `reader` for damage. */
imux_status request_bind(struct request *request, const struct model_table *models,
                         const struct wire_submit *submit, struct wire_reader *reader, imux_error *error);
