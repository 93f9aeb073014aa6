/* Where the broker listens. Its other files are named after the control socket. */
#pragma once

#include <sys/un.h>

#include "shared/abi/public_types.h"

struct socket_paths {
    struct sockaddr_un control;
    struct sockaddr_un nng;
    char lock[sizeof(struct sockaddr_un) +
              sizeof ".lock"]; /* locked by the live broker; holds its status page's name */
    bool is_default;
};

/* Without a `path`: $INFERMUX_SOCKET, $XDG_RUNTIME_DIR/infermux/socket, or /tmp/infermux-UID/socket. */
imux_status socket_paths_init(struct socket_paths *paths, const char *path, imux_error *error);

/* Anyone can create the default folder under /tmp, so both sides refuse one that is not the user's own. */
imux_status socket_paths_check_folder(const struct socket_paths *paths, imux_error *error);
