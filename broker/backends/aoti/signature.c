#include "broker/backends/aoti/signature.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "shared/util/error.h"
#include "shared/util/tensor.h"

enum { FORMAT = 1 };

static imux_status malformed(imux_error *error)
{
    return error_set(error, IMUX_UNSUPPORTED,
                     "the package's description is of another format than this broker's; export the module "
                     "again with infermux " IMUX_VERSION);
}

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
        return malformed(error);
    if (!(spec->dtype = dtype_named(dtype)) || json_array_size(shape) > IMUX_MAX_RANK)
        return error_set(error, IMUX_UNSUPPORTED, "the type or the rank of '%s' is not supported",
                         spec->name);
    for (json_t *length; (length = json_array_get(shape, (size_t)spec->rank)); spec->rank++) {
        spec->shape[spec->rank] = json_is_integer(length) ? json_integer_value(length) : IMUX_ANY;
        spec->symbols[spec->rank] = json_string_value(length);
    }
    return IMUX_OK;
}

static imux_status read_specs(struct aoti_specs *list, imux_error *error)
{
    list->count = json_array_size(list->entries);
    if (!(list->specs = calloc(list->count + 1, sizeof *list->specs)))
        return error_from_errno(error, "cannot allocate a signature");
    for (size_t i = 0; i < list->count; i++)
        TRY(read_spec(json_array_get(list->entries, i), &list->specs[i], error));
    return IMUX_OK;
}

imux_status aoti_signature_read(struct aoti_signature *signature, json_t *description, imux_error *error)
{
    int format;
    const char *device;
    if (json_unpack(description, "{si ss ss si so so so so}", "format", &format, "torch",
                    &signature->torch_version, "device", &device, "threads", &signature->threads, "ranges",
                    &signature->ranges, "inputs", &signature->inputs.entries, "outputs",
                    &signature->outputs.entries, "weights", &signature->weights.entries) != 0 ||
        format != FORMAT)
        return malformed(error);
    signature->max_batch = (uint32_t)json_integer_value(json_object_get(description, "max_batch"));
    signature->memory = strcmp(device, "cuda") == 0 ? IMUX_DEVICE : IMUX_HOST;
    TRY(read_specs(&signature->inputs, error));
    TRY(read_specs(&signature->outputs, error));
    return read_specs(&signature->weights, error);
}

void aoti_signature_destroy(struct aoti_signature *signature)
{
    free(signature->inputs.specs);
    free(signature->outputs.specs);
    free(signature->weights.specs);
}

static imux_status check_length(const struct aoti_signature *signature, const imux_tensor *inputs,
                                const char *input, const char *symbol, int64_t length, imux_error *error)
{
    const json_t *range = json_object_get(signature->ranges, symbol);
    int64_t least = json_integer_value(json_array_get(range, 0));
    int64_t most = json_integer_value(json_array_get(range, 1));
    if (length < least || length > most)
        return error_set(error, IMUX_INVALID_ARGUMENT,
                         "input '%s' has %s = %" PRId64 ", expected %" PRId64 " to %" PRId64 " as exported",
                         input, symbol, length, least, most);
    size_t first = 0;
    uint32_t axis = 0;
    tensor_spec_find_symbol(signature->inputs.specs, signature->inputs.count, symbol, &first, &axis);
    int64_t expected = inputs[first].shape[axis];
    if (length != expected)
        return error_set(error, IMUX_INVALID_ARGUMENT,
                         "input '%s' has %s = %" PRId64 ", expected %" PRId64 " as in '%s'", input, symbol,
                         length, expected, signature->inputs.specs[first].name);
    return IMUX_OK;
}

imux_status aoti_signature_check(const struct aoti_signature *signature, const imux_tensor *inputs,
                                 imux_error *error)
{
    for (size_t i = 0; i < signature->inputs.count; i++) {
        const imux_tensor_spec *spec = &signature->inputs.specs[i];
        for (int32_t axis = 0; axis < spec->rank; axis++)
            if (spec->symbols[axis])
                TRY(check_length(signature, inputs, spec->name, spec->symbols[axis], inputs[i].shape[axis],
                                 error));
    }
    return IMUX_OK;
}

void aoti_specs_read_numbers(const struct aoti_specs *list, size_t index, const char *key, int64_t *numbers)
{
    const json_t *given = json_object_get(json_array_get(list->entries, index), key);
    for (int32_t i = 0; i < list->specs[index].rank; i++)
        numbers[i] = json_integer_value(json_array_get(given, (size_t)i));
}
