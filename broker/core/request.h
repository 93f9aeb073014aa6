/* One request, from its admission until its completion is delivered. */
#pragma once

#include "broker/core/client.h"
#include "broker/core/model_table.h"
#include "shared/util/dynamic_array.h"

/* An input that is another request's output. */
struct link {
    struct list link; /* in that request's `dependents`, until that has ended */
    struct request *request;
    size_t index;       /* of the input, once the request is bound */
    imux_tensor tensor; /* once the source has ended */
    char input[IMUX_MAX_NAME + 1], output[IMUX_MAX_NAME + 1];
};

/* An input that lies in lent memory. */
struct loan_use {
    const struct region *region;
    const char *input;
};

/*
 * The engine's lock guards it, except that the thread which runs it writes its outcome.
 *
 * A request is bound when it is checked against its model's signature. It is deferred instead while its model
 * is not loaded, or if it links to one that is deferred. So no loaded model is ever kept busy by a wait for
 * another's load.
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
    uint32_t *wanted;
    imux_tensor *inputs;
    struct loan_use *loans;
    struct dynamic_array tables; /* holds those three, and stays for the slot's next request */
    struct dynamic_array links;

    /* While it is deferred */
    struct list deferred_link; /* in its model's `deferred` */
    struct wire_submit submit;
    char *record; /* its inputs and outputs, as they came */
    size_t record_size;
};

static inline struct request *request_of(const struct work *work)
{
    return CONTAINER_OF(work, struct request, job.work);
}

static inline bool request_is_deferred(const struct request *request)
{
    return request->record != NULL;
}

/*
 * Reads the model, inputs, outputs and links that follow `submit`, and binds or defers the request. The
 * caller checks `reader` for damage.
 */
imux_status request_read(struct request *request, const struct model_table *models,
                         const struct wire_submit *submit, struct wire_reader *reader, imux_error *error);

/* Its model is loaded, and its links are resolved. Whatever it returns, it is no longer deferred. */
imux_status request_bind_deferred(struct request *request, imux_error *error);

/* Moves a deferred request to its model's current version. */
void request_follow_model(struct request *request);

/* It has ended. This frees what is not worth keeping for the next. */
void request_tidy(struct request *request);

/* Its client is being destroyed. */
void request_destroy(struct request *request);
