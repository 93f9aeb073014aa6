#include "shared/util/dynamic_array.h"

#include <stdlib.h>

#include "shared/util/error.h"
#include "shared/util/util.h"

imux_status dynamic_array_reserve(struct dynamic_array *array, size_t size, imux_error *error)
{
    if (size <= array->capacity)
        return IMUX_OK;
    size = align_up(MAX(size, 2 * array->capacity), 256);
    void *bytes = realloc(array->bytes, size);
    if (!bytes)
        return error_from_errno(error, "cannot allocate %zu bytes", size);
    *array = (struct dynamic_array){bytes, size};
    return IMUX_OK;
}
