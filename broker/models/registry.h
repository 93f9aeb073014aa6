/*
 * The models that are served, and the journal from which the next broker serves the same ones. Only the
 * loader calls these, without the lock. A version is ready before it takes a request, and a change that fails
 * leaves everything as it was.
 */
#pragma once

#include "broker/models/journal_entry.h"
#include "broker/models/version.h"
#include "broker/server.h"

struct registry {
    const struct config *config;
    struct restart_state *restart_state;
    struct engine *engine;
    const struct device *device;
    json_t *entries;
    struct list versions;      /* all that are loaded, the oldest first */
    struct service *abandoned; /* one that was being unloaded when the broker was told to stop */
};

/*
 * Serves the config's models, or after a restart the journal's, unless it is told to stop first. The caller
 * has set the first four fields and initialized the list. Call registry_close whatever it returns.
 */
imux_status registry_open(struct registry *registry, imux_error *error);

/* The broker starts to serve. With the lock held. */
void registry_begin_isolation(struct registry *registry);

/* No request is left. */
void registry_close(struct registry *registry);

/* These are for changes.c. */

imux_status registry_create_version(const struct registry *registry, const char *name,
                                    const struct journal_entry *entry, struct model_version **version,
                                    imux_error *error);
imux_status registry_load_version(struct registry *registry, struct model_version *version,
                                  imux_error *error);
void registry_drop_version(struct registry *registry, struct model_version *version);

/* A service that is not yet the scheduler's; the caller frees it until then. */
imux_status registry_create_service(const char *name, struct service **service, imux_error *error);

/* Sends the service's new requests to this version. With the lock held. */
void registry_switch(const struct registry *registry, struct service *service, struct model_version *version,
                     const struct journal_entry *entry);
