/* Asks the kernel who is at the other end of a socket. */
#pragma once

#include <sys/socket.h>

#include "broker/core/identity.h"

/* What the kernel reports in place of unmapped ids; UNMAPPED_ID where every id is mapped. */
struct overflow_ids {
    uint32_t user, group;
};

struct overflow_ids credentials_find_overflow_ids(void);

/* `credentials` are the socket's. The caller frees the identity's `groups`, even after a failure. */
imux_status credentials_identify(struct identity *identity, int socket, const struct ucred *credentials,
                                 struct overflow_ids overflow, imux_error *error);

/* Processes that the broker's PID namespace does not hold all have pid 0. */
static inline bool credentials_match(const struct ucred *a, const struct ucred *b)
{
    return a->pid == b->pid && a->uid == b->uid;
}
