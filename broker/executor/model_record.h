/* What a back end has said about a model, in memory of the broker's own, so that it outlives the loaded form.
 */
#pragma once

#include "broker/executor/loaded_model.h"

/* Points the model's signature, metadata, placement and back end's name at copies, and fills
 * `inputs_by_name`. */
imux_status model_record_make(struct loaded_model *model, imux_error *error);
