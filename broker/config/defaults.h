/* Defaults, and the rules that join several settings. */
#pragma once

#include "broker/config/config.h"

enum { MAX_CLASSES = 64 };

/* Gives the broker's settings their defaults, and makes room for models and classes. */
imux_status defaults_init(struct config *config, imux_error *error);

/* A model takes defaults from the broker's settings, so those must be final. */
struct model_config defaults_for_model(const struct config *config);
struct class_config defaults_for_class(void);

/* These complete an entry, check it and append it. Its strings are already in the config's storage. */
imux_status defaults_add_model(struct config *config, struct model_config model, imux_error *error);
imux_status defaults_add_class(struct config *config, struct class_config class, imux_error *error);

/* The same for a model that was `base` before some of its settings were read again. */
imux_status defaults_add_changed_model(struct config *config, struct model_config model,
                                       const struct model_config *base, imux_error *error);

/* Once all classes are there. A model's lists only narrow down who may connect. */
imux_status defaults_check_access(const struct config *config, const struct model_config *model,
                                  imux_error *error);

/* Logs it if the broker's own lists apply to no class. */
void defaults_warn_of_unused_lists(const struct config *config);
