/* Who may do what; docs/access.md has the rules. Each refusal is IMUX_PERMISSION_DENIED, with its cause. */
#pragma once

#include "broker/core/identity.h"
#include "broker/core/model_table.h"

/* Whether any class admits this identity. */
imux_status access_check_broker(const struct config *config, const struct identity *identity,
                                imux_error *error);

/* Replaces an empty `*name` by that of the first class that admits it. An unknown name passes. */
imux_status access_choose_class(const struct config *config, const struct identity *identity,
                                const char **name, imux_error *error);

imux_status access_check_admin(const struct identity *identity, imux_error *error);

/* A model that is not loaded has no lists to go by, so only the owner sees it. */
bool access_may_see(const struct model *model, const struct identity *identity);

/* Call it before looking a model up for a client. Only the owner is told which other models there are. */
imux_status access_check_model(const struct model_table *models, const struct identity *identity,
                               const char *name, imux_error *error);

/* As model_table_find_version, for an update of the model's weights. */
imux_status access_find_updatable(const struct model_table *models, const struct identity *identity,
                                  const char *name, struct model_version **version, imux_error *error);
