/* What the client asks on the control socket, being slow or needing descriptors. */
#pragma once

#include "client/connection.h"

struct errand {
    struct wire_control_request asked;
    int file; /* goes along, unless it is -1 */
    struct wire_control_reply answer;
    int answer_file; /* the caller's to close, or -1 */
};

/* Returns the broker's verdict. It lets go of the lock while it waits. */
imux_status errand_run(const struct connection *connection, struct errand *errand, int64_t deadline,
                       imux_error *error);
