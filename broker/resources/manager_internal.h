/* What the files of the resource manager share. */
#pragma once

#include "broker/resources/declaration.h"

enum holdings { HOLDINGS_UNPREPARED, HOLDINGS_HELD, HOLDINGS_ROLLED_BACK, HOLDINGS_TORN_DOWN };

struct resource_manager {
    struct allocator_ops ops;
    struct fatal_latch *latch;
    enum lifecycle state; /* never Failed, which only the latch can say */
    enum holdings holdings;
    struct owner_table table;
};

/* A set of lifecycle states. */
#define DURING(state) (1U << LIFECYCLE_##state)

/* Fails unless the manager holds its resources and is in one of `states`. `action` is for the message. */
imux_status manager_require_held(const struct resource_manager *manager, unsigned states, const char *action,
                                 imux_error *error);

/* Latches `error` if it is fatal, and returns its status. */
imux_status manager_fail(struct resource_manager *manager, imux_error *error);

/* Makes `error` fatal, and returns its status. */
imux_status manager_fail_fatally(struct resource_manager *manager, imux_error *error);

/* Both stop at the first failure, or when another manager sets the latch. */
imux_status manager_acquire_all(struct resource_manager *manager, imux_error *error);
imux_status manager_release_all(struct resource_manager *manager, imux_error *error);
