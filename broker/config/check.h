/* What --check looks at beyond the config's text. It changes nothing, and loads nothing. */
#pragma once

#include "broker/config/config.h"

imux_status check_model_files(const struct model_config *model, imux_error *error);

/* The socket's path, and the runtimes that the config names. */
imux_status check_broker_files(const struct config *config, imux_error *error);
