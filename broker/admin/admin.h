/* The JSON reports that infermuxctl shows; docs/admin.md lists their fields. */
#pragma once

#include <jansson.h>

#include "broker/engine/workers.h"
#include "broker/models/tasks.h"

struct admin {
    const struct config *config;
    const char *socket;
    struct engine *engine;
    struct core *core;
    const struct worker_pool *workers;
    struct task_queue *tasks;
};

/* One of the three, or none if memory was short. */
struct answer {
    json_t *json;
    struct snapshot *snapshot;
    bool is_deferred; /* the loader will reply */
};

/* Under the engine's lock. `command` is the whole JSON object, or NULL if only a name was given. */
imux_status admin_report(const struct admin *admin, const char *name, const json_t *command,
                         struct answer *answer, imux_error *error);

/* Outside the lock. Takes the answer, and gives its JSON, or NULL if memory is short. */
json_t *admin_finish(struct answer answer);

/* The connected client that has the command's `id`. */
imux_status admin_find_client(const struct core *core, const json_t *command, struct client **found,
                              imux_error *error);
