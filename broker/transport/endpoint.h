/* The broker's claim on a socket path: the lock file, the status page and the listening control socket. */
#pragma once

#include <sys/types.h>

#include "broker/config/config.h"
#include "shared/protocol/status_page.h"

struct endpoint {
    struct socket_paths paths;
    int lock_file;
    int listener;
    mode_t socket_mode;
    struct status_page *page;
    bool owns_sockets;
};

/* Refuses a path where a broker lives, and replaces what a dead one left. On failure nothing is held. */
imux_status endpoint_open(struct endpoint *endpoint, const struct config *config, imux_error *error);

/* The supervisor's, after a fork: in the parent, in the child, and before the next fork. */
void endpoint_hand_over(struct endpoint *endpoint);
void endpoint_disown(struct endpoint *endpoint);
imux_status endpoint_listen(struct endpoint *endpoint, imux_error *error);

/* Removes the files and leaves the descriptors, for a process that is about to exit with threads running. */
void endpoint_unlink(const struct endpoint *endpoint);

void endpoint_close(struct endpoint *endpoint);
