/* The JSON reports that infermuxctl shows; docs/admin.md lists their fields. */
#pragma once

#include <jansson.h>

#include "broker/engine.h"

struct admin {
    const struct config *config;
    const char *socket;
    struct engine *engine;
    struct core *core;
};

/* Under the engine's lock. `command` is the whole JSON object, or NULL if only a name was given. */
imux_status admin_report(const struct admin *admin, const char *name, const json_t *command, json_t **report,
                         imux_error *error);

/* The connected client that has the command's `id`. */
imux_status admin_find_client(const struct core *core, const json_t *command, struct client **found,
                              imux_error *error);
