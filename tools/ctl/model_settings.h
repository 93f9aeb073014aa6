/* A model's keys, as in a config file, gathered from the command line into a JSON object. */
#pragma once

#include <jansson.h>

#include "shared/abi/public_types.h"

/* Dots in `key` nest. Paths are made absolute, since the broker has a working directory of its own. */
imux_status model_settings_set(json_t *settings, const char *key, const char *value, imux_error *error);

/* The same for KEY=VALUE. */
imux_status model_settings_assign(json_t *settings, const char *assignment, imux_error *error);
