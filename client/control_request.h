/* What the client asks on the control socket, being slow or needing descriptors. */
#pragma once

#include "client/connection.h"

struct control_request {
    struct wire_control_request message;
    int file; /* goes along, unless it is -1 */
    struct wire_control_reply reply;
    int reply_file; /* the caller's to close, or -1 */
};

/* Returns the status that the broker sent. It lets go of the lock while it waits. */
imux_status control_request_run(const struct connection *connection, struct control_request *request,
                                int64_t deadline, imux_error *error);
