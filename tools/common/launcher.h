/* Starts infermuxd, and learns that it serves as systemd does: from READY=1 on the socket in $NOTIFY_SOCKET.
 */
#pragma once

#include <sys/types.h>

#include "shared/abi/public_types.h"

struct launcher {
    int socket;
    char address[32]; /* as $NOTIFY_SOCKET spells it */
};

imux_status launcher_open(struct launcher *launcher, imux_error *error);

/* Becomes the broker. Call it in a process that was forked after launcher_open. */
_Noreturn void launcher_exec(const struct launcher *launcher, const char *const *command);

/*
 * Returns once the broker serves. It gives IMUX_UNAVAILABLE if `child` ends first, and does not reap it.
 * A negative timeout is no limit.
 */
imux_status launcher_await_ready(const struct launcher *launcher, pid_t child, int timeout_ms,
                                 imux_error *error);

void launcher_close(struct launcher *launcher);
