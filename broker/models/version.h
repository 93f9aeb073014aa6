/* One version of a model, with all that it owns: its settings, the loaded model, and its queue. */
#pragma once

#include <jansson.h>

#include "broker/engine/engine.h"

struct model_version {
    struct list link;       /* in the catalog's `versions` */
    struct config settings; /* of its one model */
    struct loaded_model model;
    struct version_queue queue;
};

/* `changes` has a config file's keys, and overrides `base`, or the defaults if that is NULL. */
imux_status version_create(const struct config *config, const struct model_config *base,
                           const json_t *changes, struct model_version **created, imux_error *error);

static inline const struct model_config *version_config(const struct model_version *version)
{
    return &version->settings.models[0];
}

/* A number that changes when the model's files do. */
int64_t version_stamp(const struct model_version *version);

/* Loads it, warms it up and restores its weights, which are saved beside `socket`. */
imux_status version_load(struct model_version *version, struct engine *engine, const struct device *device,
                         const char *socket, imux_error *error);

/* No request refers to it. */
void version_destroy(struct model_version *version, struct engine *engine);
