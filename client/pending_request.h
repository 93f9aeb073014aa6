/* The library's record of one request, from its submission until the user releases its result. */
#pragma once

#include "client/connection.h"
#include "shared/protocol/response.h"

enum pending_kind {
    PENDING_SUBMITTED, /* goes to the client's `ready` */
    PENDING_AWAITED,   /* a thread in imux_infer waits for it */
    PENDING_ABANDONED  /* nobody wants it */
};

/* A link to a request in flight, which the broker resolves. */
struct pending_link {
    const imux_link *link; /* the user's, so only until the record is sent */
    struct pending_request *source;
    char output[IMUX_MAX_NAME + 1];
};

struct pending_request {
    imux_result result;
    imux_client *client;
    struct list link; /* in `in_flight`, `ready` or `spare_requests` */
    enum pending_kind kind;
    uint32_t references; /* its owner's, and one for each request in flight that links to it */
    bool is_owned;       /* until then its id finds it */
    bool has_ended;
    uint16_t slot;
    struct room_hold slot_hold; /* from before its inputs are copied until it ends */

    struct dynamic_array inputs; /* imux_tensor, as the broker reads it, with a reference to its buffer */
    size_t input_count;
    struct dynamic_array links; /* struct pending_link, each with a reference to its source */
    size_t link_count;
    struct dynamic_array body; /* the completion, which the outputs' names point into */
    struct dynamic_array outputs;

    imux_allocator allocator; /* the user's, if it has `allocate` */
    struct dynamic_array allocations;
    struct response response;
};

imux_status pending_request_take(imux_client *client, enum pending_kind kind, struct pending_request **taken,
                                 imux_error *error);

/* NULL unless the request is in flight, or its result is waiting or held. */
struct pending_request *pending_request_find(const imux_client *client, imux_id id);

void pending_request_release_inputs(struct pending_request *pending);
void pending_request_release_outputs(struct pending_request *pending);

/* Releases the outputs' memory in the arenas, and keeps their descriptions. */
void pending_request_release_buffers(struct pending_request *pending);

/* Its owner is done with an unlisted pending request. Once no link needs its outputs, it becomes a spare. */
void pending_request_recycle(struct pending_request *pending);

void pending_request_free_spares(imux_client *client);

/* `source` has ended. Links to it now hold the outputs that they name, so that its others can be released. */
void pending_request_narrow_links(struct pending_request *pending, struct pending_request *source);
