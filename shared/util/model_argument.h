/* A model as command lines name it: [NAME=]PATH. */
#pragma once

#include "shared/abi/public_types.h"

/* Points `*path` into `argument`. If it is not at the start, the name lies before the '=' that precedes it.
 */
imux_status model_argument_find_path(const char *argument, const char **path, imux_error *error);
