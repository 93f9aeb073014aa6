/* Replaces the constants of a compiled model, by the names that they have in the module's state_dict. */
#pragma once

#include "shared/abi/public_types.h"

size_t aoti_weights_list(void *loaded, const imux_tensor_spec **specs);
imux_status aoti_weights_update(void *loaded, const imux_tensor *weights, size_t count, imux_error *error);
