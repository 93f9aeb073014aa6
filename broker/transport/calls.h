/* Answers the records that get a reply: listing, describing, leasing and admins' commands. */
#pragma once

#include <nng/nng.h>

#include "broker/admin/commands.h"

struct call {
    enum wire_type type;
    struct wire_reader arguments;
    struct client *client; /* NULL for an admin */
    nng_msg *message;      /* the reply replaces its body */

    imux_error error;
    bool is_written;       /* what is about models is, under the lock, since they may be unloaded */
    struct answer report;  /* this is encoded outside it */
    struct change *change; /* if set, the loader replies */
};

/* Under the engine's lock. Leaves a failure in `call->error`. */
void call_answer(struct call *call, const struct admin *admin);

/* Completes the reply, and frees what the answer holds. False if memory is short. */
bool call_write_reply(struct call *call);
