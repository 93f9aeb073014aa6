#include "broker/backends/json_specs.h"

#include <stdlib.h>
#include <string.h>

#include "shared/util/error.h"
#include "shared/util/tensor.h"

static imux_dtype dtype_named(const char *name)
{
    for (imux_dtype dtype = 1; dtype_bits(dtype) > 0; dtype++)
        if (strcmp(dtype_name(dtype), name) == 0)
            return dtype;
    return 0;
}

static imux_status read_spec(json_t *entry, imux_tensor_spec *spec, imux_error *error)
{
    const char *dtype;
    json_t *shape;
    if (json_unpack(entry, "{ss ss so}", "name", &spec->name, "dtype", &dtype, "shape", &shape) != 0)
        return error_set(error, IMUX_UNSUPPORTED, "the description of one of its tensors is malformed");
    if (!(spec->dtype = dtype_named(dtype)) || json_array_size(shape) > IMUX_MAX_RANK)
        return error_set(error, IMUX_UNSUPPORTED, "the type or the rank of '%s' is not supported",
                         spec->name);
    spec->optional = json_is_true(json_object_get(entry, "optional"));
    for (json_t *length; (length = json_array_get(shape, (size_t)spec->rank)); spec->rank++) {
        spec->shape[spec->rank] = json_is_integer(length) ? json_integer_value(length) : IMUX_ANY;
        spec->symbols[spec->rank] = json_string_value(length);
    }
    return IMUX_OK;
}

imux_status json_specs_read(struct json_specs *list, imux_error *error)
{
    list->count = json_array_size(list->entries);
    if (!(list->specs = calloc(list->count + 1, sizeof *list->specs)))
        return error_from_errno(error, "cannot allocate a signature");
    for (size_t i = 0; i < list->count; i++)
        TRY(read_spec(json_array_get(list->entries, i), &list->specs[i], error));
    return IMUX_OK;
}

void json_specs_destroy(struct json_specs *list)
{
    free(list->specs);
}
