/* Who a client is, as the kernel recorded it when its process connected. */
#pragma once

#include "shared/abi/public_types.h"

/* Matches nobody. It stands for an id that the broker's user namespace does not map. */
#define UNMAPPED_ID UINT32_MAX

struct identity {
    bool is_owner; /* the broker's own user */
    uint32_t user;
    uint32_t *groups; /* the primary one first; on the heap, and not read for the owner */
    size_t group_count;
};
