/* The main thread's work: loading what the config declares, and then changing models and their weights. */
#pragma once

#include "broker/engine/reclaimer.h"
#include "broker/models/registry.h"

struct loader {
    const struct config *config;
    struct engine *engine;
    struct device device;
    struct registry registry;
    struct client_class *classes;
    size_t class_count;
    struct reclaimer reclaimer;
};

void loader_init(struct loader *loader, const struct config *config, struct restart_state *restart_state,
                 struct engine *engine);

/* Makes the broker Operational, unless it is told to stop first. */
imux_status loader_load(struct loader *loader, imux_error *error);

/* Serves changes and updates until `is_done`, which it calls under the lock, or until the deadline. */
bool loader_serve(struct loader *loader, bool (*is_done)(const struct core *core), int64_t deadline);

/*
 * Releases everything, in reverse. Returns false if it had to leave device memory to the end of the process,
 * because a client still has it mapped.
 */
bool loader_unload(struct loader *loader);
