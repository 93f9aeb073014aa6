/* Who is at the other end of a socket, as the kernel recorded it when that process connected. */
#pragma once

#include <sys/socket.h>

#include "shared/abi/public_types.h"

/* Matches nobody. It stands for an id that the broker's user namespace does not map. */
#define UNMAPPED_ID UINT32_MAX

struct identity {
    bool is_owner; /* the broker's own user */
    uint32_t user;
    uint32_t *groups; /* the primary one first; owned, and not read for the owner */
    size_t group_count;
};

/* What the kernel reports in place of unmapped ids; UNMAPPED_ID where every id is mapped. */
struct overflow_ids {
    uint32_t user, group;
};

struct overflow_ids identity_find_overflow_ids(void);

/* `credentials` are the socket's. On failure nothing is held. */
imux_status identity_read(struct identity *identity, int socket, const struct ucred *credentials,
                          struct overflow_ids overflow, imux_error *error);

/* Accepts a zeroed struct. */
void identity_destroy(struct identity *identity);
