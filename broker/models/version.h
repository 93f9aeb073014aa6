/* Makes and destroys one version of a model. Only the loader calls these, without the lock. */
#pragma once

#include <jansson.h>

#include "broker/engine/engine.h"
#include "broker/executor/weights.h"

/* `changes` has a config file's keys, and overrides `base`, or the defaults if that is NULL. */
imux_status version_create(const struct config *config, const struct model_config *base,
                           const json_t *changes, struct model_version **created, imux_error *error);

/* A number that changes when the model's files do. */
int64_t version_stamp(const struct model_version *version);

/* Loads it, warms it up and restores its weights, as weights_open does. */
imux_status version_load(struct model_version *version, struct engine *engine, const struct device *device,
                         const struct weights_place *place, struct weights *previous, imux_error *error);

/* No request refers to it. */
void version_destroy(struct model_version *version, struct engine *engine);
