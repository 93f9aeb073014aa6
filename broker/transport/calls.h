/* Answers the records that get a reply: listing, describing, leasing and admins' commands. */
#pragma once

#include "broker/admin/commands.h"
#include "broker/transport/pipe.h"

struct call {
    enum wire_type type;
    uint64_t number;
    struct wire_reader arguments;
    struct client *client;     /* NULL for an admin */
    struct change_reply later; /* where the reply goes, and how the loader sends one that is deferred */

    imux_error error;
    struct pipe_reply *reply; /* one about a model is written under the lock, since that may be unloaded */
    struct answer answer;     /* an admin's is encoded outside it */
};

/* Under the engine's lock. Leaves a failure in `call->error`. */
void call_answer(struct call *call, const struct admin *admin);

/* Outside the lock, unless the answer is deferred. Returns NULL if memory is short. */
struct pipe_reply *call_encode_reply(struct call *call);
