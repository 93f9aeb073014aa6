/* One connection's shared memory: a sealed memfd, which nobody can shrink under the broker. */
#pragma once

#include "broker/config/config.h"
#include "shared/protocol/wire.h"

struct host_arena {
    char *base;
    struct wire_arena layout;
};

/* The caller passes `*file` to the client and closes it. */
imux_status host_arena_create(struct host_arena *arena, const struct class_config *config, int *file,
                              imux_error *error);

/* Accepts a zeroed struct. */
void host_arena_destroy(struct host_arena *arena);
