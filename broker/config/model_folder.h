/* A folder of models, all of which are served on demand. */
#pragma once

#include "broker/config/config.h"

bool model_folder_is(const char *path);

/* Adds each NAME.onnx, NAME.pt2 and NAME/model.onnx. A library there may well be no plugin, and is left
 * alone. */
imux_status model_folder_add(struct config *config, const char *folder, imux_error *error);
