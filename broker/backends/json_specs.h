/* Tensor specs as the Python package writes them: objects with a name, a dtype, a shape and maybe "optional".
 */
#pragma once

#include <jansson.h>

#include "shared/abi/public_types.h"

/* It points into the JSON. */
struct json_specs {
    imux_tensor_spec *specs;
    size_t count;
    json_t *entries; /* an object for each */
};

/* Fills in the rest from `entries`. Call json_specs_destroy whatever it returns. */
imux_status json_specs_read(struct json_specs *list, imux_error *error);

/* Accepts a zeroed struct. */
void json_specs_destroy(struct json_specs *list);
