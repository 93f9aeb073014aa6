/* Takes a request's room, all of it or none, once room.c lets it in. If not, the request gets a ticket. */
#pragma once

#include "client/connection.h"

struct reservation {
    struct room_need need;  /* filled in, so that the caller can wait for its turn */
    struct room_hold *slot; /* NULL if it needs none */
    bool lacks_slot;        /* for a reason that room.c does not know */
    size_t tensor_count;
    imux_tensor *tensors[IMUX_MAX_INPUTS]; /* each gets a buffer in its memory, whose arena is open */
};

/*
 * Needs a pinned connection that has not ended, and may let go of the lock to wait for a stream. If the
 * tensors can never fit, it fails with the slot taken, so that the error can be delivered in its place.
 */
imux_status reservation_make(struct connection *connection, const imux_request *request,
                             struct reservation *reservation, imux_error *error);

/* Gives up a ticket's place, if it has one, and zeroes it. Accepts NULL. */
void reservation_withdraw(imux_client *client, imux_ticket *ticket);
