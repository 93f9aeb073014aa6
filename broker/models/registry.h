/*
 * The models that are served, and the journal from which the next broker serves the same ones. Only the
 * loader calls these, without the lock. A version is ready before it takes a request, and a change that fails
 * leaves everything as it was.
 */
#pragma once

#include "broker/models/journal_entry.h"
#include "broker/models/version.h"
#include "broker/server.h"

struct catalog {
    const struct config *config;
    struct estate *estate;
    struct engine *engine;
    const struct device *device;
    json_t *entries;
    struct list versions;      /* all that are loaded, the oldest first */
    struct service *abandoned; /* one that was being unloaded when the broker was told to stop */
};

/*
 * Serves the config's models, or after a restart the journal's, unless it is told to stop first. The caller
 * has set the first four fields and initialized the list. Call catalog_close whatever it returns.
 */
imux_status catalog_open(struct catalog *catalog, imux_error *error);

/* The broker starts to serve. With the lock held. */
void catalog_begin_isolation(struct catalog *catalog);

/* No request is left. */
void catalog_close(struct catalog *catalog);

/* These are for changes.c. */

imux_status catalog_create_version(const struct catalog *catalog, const char *name, const struct entry *entry,
                                   struct version **version, imux_error *error);
imux_status catalog_load_version(struct catalog *catalog, struct version *version, imux_error *error);
void catalog_drop_version(struct catalog *catalog, struct version *version);

/* A service that is not yet the scheduler's; the caller frees it until then. */
imux_status catalog_create_service(const char *name, struct service **service, imux_error *error);

/* Sends the service's new requests to this version. With the lock held. */
void catalog_switch(const struct catalog *catalog, struct service *service, struct version *version,
                    const struct entry *entry);
