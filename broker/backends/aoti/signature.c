#include "broker/backends/aoti/signature.h"

#include <inttypes.h>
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
    TRY(json_specs_read(&signature->inputs, error));
    TRY(json_specs_read(&signature->outputs, error));
    return json_specs_read(&signature->weights, error);
}

void aoti_signature_destroy(struct aoti_signature *signature)
{
    json_specs_destroy(&signature->inputs);
    json_specs_destroy(&signature->outputs);
    json_specs_destroy(&signature->weights);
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

void aoti_specs_read_numbers(const struct json_specs *list, size_t index, const char *key, int64_t *numbers)
{
    const json_t *given = json_object_get(json_array_get(list->entries, index), key);
    for (int32_t i = 0; i < list->specs[index].rank; i++)
        numbers[i] = json_integer_value(json_array_get(given, (size_t)i));
}
