/* What clients ask on the control socket, being slow or needing descriptors. The janitor does it,
 * except for updates of weights, which are the loader's. */
#pragma once

#include "broker/engine/engine.h"
#include "shared/protocol/packet.h"

struct errand {
    struct list link; /* in the engine's `errands` or `updates` */
    struct client *client;
    struct wire_control_request asked;
    int file;          /* the one that came with it, or -1 */
    int answer_socket; /* likewise */
    bool lost_files;
};

/* From the control thread. Takes the files. One that is malformed, or one too many, ends the client. */
void errands_submit(struct engine *engine, struct client *client, const struct wire_control_request *asked,
                    struct packet_files files);

/* Does and answers the first in the list; false if there is none. It lets go of the lock meanwhile. */
bool errands_run_next(struct engine *engine, struct list *errands);
