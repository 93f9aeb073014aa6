/* An infermuxd of a tool's own: the one beside the running program, on a socket in a temporary folder. */
#pragma once

#include <limits.h>
#include <sys/types.h>

#include "shared/abi/public_types.h"

/* All zeros is a broker that is not running. */
struct private_broker {
    pid_t reaper; /* a process that stops the broker and removes the folder, even if the tool is killed */
    char socket[PATH_MAX];
};

/*
 * Returns once the broker is Operational. `arguments` are infermuxd's, without --socket, and end with NULL.
 * Call it before starting any thread, and private_broker_stop whatever it returns.
 */
imux_status private_broker_start(struct private_broker *broker, const char *const *arguments,
                                 imux_error *error);

void private_broker_stop(struct private_broker *broker);
