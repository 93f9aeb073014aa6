/*
 * The daemon's claim on a socket path: the lock file, the two sockets' files and the status page. The page
 * remembers which files are ours, so that those of another broker are never removed or replaced.
 */
#pragma once

#include <sys/types.h>

#include "broker/config/config.h"
#include "shared/protocol/status_page.h"

struct endpoint {
    struct socket_paths paths;
    bool is_shared;
    mode_t socket_mode;
    int lock_file; /* -1 in a broker whose supervisor holds the lock */
    int listener;  /* of the control socket */
    struct status_page *page;

    int64_t next_check; /* endpoint_needs_repair's, like the next */
    bool was_incomplete;
    bool has_logged_failure;
};

/* Refuses a path where a broker lives, and replaces what a dead one left. On failure nothing is held. */
imux_status endpoint_open(struct endpoint *endpoint, const struct config *config, imux_error *error);

/* Removes our files and leaves the descriptors, for a process that is about to exit with threads running. */
void endpoint_unlink(const struct endpoint *endpoint);

void endpoint_close(struct endpoint *endpoint);

/* The supervisor's, after a fork: in the parent, and in the child. */
void endpoint_hand_over(struct endpoint *endpoint);
void endpoint_disown(struct endpoint *endpoint);

/* The next three give IMUX_ALREADY_EXISTS if another program has taken the path. */

/* Makes a new control socket, in place of any that this daemon had. */
imux_status endpoint_listen(struct endpoint *endpoint, imux_error *error);

/* Moves a socket's file to the nng socket's path. */
imux_status endpoint_adopt_nng_socket(struct endpoint *endpoint, const char *temporary, imux_error *error);

/* For the process that holds the lock. Makes the folder and the lock file again if they have been removed. */
imux_status endpoint_restore_lock(struct endpoint *endpoint, imux_error *error);

/* Whether the file at that path is the one that this daemon made. */
bool endpoint_has(const struct endpoint *endpoint, enum endpoint_file file);

/* For the process that holds the lock, which calls it often. It looks at the files once a second. */
bool endpoint_needs_repair(struct endpoint *endpoint, int64_t now);

/* Takes the outcome of a repair. Returns true if the daemon must exit; other failures it logs once. */
bool endpoint_is_lost(struct endpoint *endpoint, imux_status status, imux_error *error);
