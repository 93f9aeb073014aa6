/* Works out which limits are holding back a model's requests, a client or a class. Under the engine's lock.
 */
#pragma once

#include "broker/admin/admin.h"

/* Bits, with the most telling first. docs/admin.md says what each means. */
enum limit {
    LIMIT_QUARANTINE = 1 << 0,
    LIMIT_MEMORY = 1 << 1,
    LIMIT_ARENA = 1 << 2,
    LIMIT_PRIORITY = 1 << 3,
    LIMIT_WEIGHT_UPDATE = 1 << 4,
    LIMIT_INSTANCES = 1 << 5,
    LIMIT_WORKERS = 1 << 6,
    LIMIT_BATCHING = 1 << 7,
    LIMIT_WINDOW = 1 << 8,
    LIMIT_CLIENTS = 1 << 9,
    LIMIT_DEVICE_ARENAS = 1 << 10,
    LIMIT_END = 1 << 11
};

const char *limit_name(enum limit limit);

unsigned limits_of_model(const struct admin *admin, const struct model *model, int64_t now);
unsigned limits_of_class(const struct client_class *class);

/* `*awaited` is a model for which a limit keeps it waiting, or NULL. */
unsigned limits_of_client(const struct admin *admin, const struct client *client, int64_t now,
                          const struct model **awaited);
