/* Memory that grows when it must and is kept, so that steady use allocates nothing. */
#pragma once

#include "shared/abi/public_types.h"

struct dynamic_array {
    void *bytes;
    size_t capacity;
};

/* Keeps the contents. */
imux_status dynamic_array_reserve(struct dynamic_array *array, size_t size, imux_error *error);
