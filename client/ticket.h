/* The library's record of one request, from its submission until the user releases its result. */
#pragma once

#include "client/connection.h"
#include "shared/protocol/response.h"

enum ticket_kind {
    TICKET_SUBMITTED, /* goes to the client's `ready` */
    TICKET_AWAITED,   /* a thread in imux_infer waits for it */
    TICKET_ABANDONED  /* nobody wants it */
};

struct ticket {
    imux_result result;
    imux_client *client;
    struct list link; /* in `in_flight`, `ready` or `spare_tickets` */
    enum ticket_kind kind;
    uint32_t references; /* its owner's, and one for each request in flight that links to it */
    bool is_owned;       /* until then its id finds it */
    bool has_ended;
    uint16_t slot;

    struct block inputs; /* imux_tensor: where the broker reads each, with a reference to its buffer */
    size_t input_count;
    struct block links; /* struct pending_link, each with a reference to its source */
    size_t link_count;
    struct block body; /* the completion, which the outputs' names point into */
    struct block outputs;

    imux_allocator allocator; /* the user's, if it has `allocate` */
    struct block allocations;
    struct response response;
};

/* Keeps the contents. */
imux_status block_reserve(struct block *block, size_t size, imux_error *error);

imux_status ticket_take(imux_client *client, enum ticket_kind kind, struct ticket **taken, imux_error *error);

/* NULL unless the request is in flight, or its result is waiting or held. */
struct ticket *ticket_find(const imux_client *client, imux_id id);

void ticket_release_inputs(struct ticket *ticket);
void ticket_release_outputs(struct ticket *ticket);

/* Its owner is done with an unlisted ticket. Once no link needs its outputs, it becomes a spare. */
void ticket_recycle(struct ticket *ticket);

void ticket_free_spares(imux_client *client);

/*
 * Makes an ended ticket the user's. It releases the lock, since it then runs the user's allocator, which may
 * fail the result.
 */
imux_result *ticket_deliver(struct ticket *ticket);
