/* Makes and destroys one version of a model. Only the loader calls these, without the lock. */
#pragma once

#include <jansson.h>

#include "broker/engine/engine.h"
#include "broker/executor/weights.h"
#include "broker/models/journal_entry.h"

/* `changes` has a config file's keys, and overrides `base`, or the defaults if that is NULL. */
imux_status version_create(const struct config *config, const struct model_config *base,
                           const json_t *changes, struct model_version **created, imux_error *error);

/*
 * Gives it its copy of the model's files: the one that the entry names if that is still there, and else one
 * of the files as they are now. Returns whether those differ from the entry's, and brings the entry up to
 * date.
 */
bool version_take_files(struct model_version *version, struct journal_entry *entry);

/* What a load needs besides the version. */
struct load_context {
    struct engine *engine;
    const struct device *device;
    const struct weights_place *place;
    struct weights *previous; /* as for weights_open */
    enum activity_kind activity;
};

/* Loads it, warms it up, restores its weights, and measures its memory. */
imux_status version_load(struct model_version *version, const struct load_context *context,
                         imux_error *error);

/* Leaves its record, its copy and its updated weights. Nothing is bound to it. */
void version_unload(struct model_version *version, struct engine *engine);

/* No request refers to it. */
void version_destroy(struct model_version *version, struct engine *engine);
