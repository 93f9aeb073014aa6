/* What the broker's own back ends are told, beyond what a plugin is. */
#pragma once

#include "broker/config/config.h"
#include "shared/abi/infermux_backend.h"
#include "shared/protocol/weights_file.h"
#include "shared/util/util.h"

struct built_in_config {
    imux_model_config config; /* its `path` is that of the cache's copy, if there is one */
    const char *source;       /* the user's file */
    const char *identity;     /* a digest that changes with any of the model's files */
    bool is_copy;
    const struct model_config *settings;
    const struct weights_file
        *saved_weights; /* all updates so far, or NULL. They never change during a call. */
};

static inline const struct built_in_config *built_in_config_of(const imux_model_config *config)
{
    return CONTAINER_OF(config, struct built_in_config, config);
}
