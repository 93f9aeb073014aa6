#include "broker/executor/signature.h"

#include <string.h>

#include "shared/util/error.h"
#include "shared/util/tensor.h"
#include "shared/util/text.h"

static imux_status validate_spec(const imux_tensor_spec *specs, size_t index, imux_memory memory,
                                 imux_error *error)
{
    const imux_tensor_spec *spec = &specs[index];
    if (!spec->name || !spec->name[0] || strlen(spec->name) > IMUX_MAX_NAME)
        return error_set(error, IMUX_UNSUPPORTED, "its name must have 1 to %d bytes", IMUX_MAX_NAME);
    if (tensor_spec_find(specs, index, spec->name, 0) < index)
        return error_set(error, IMUX_INVALID_ARGUMENT, "its name is used twice");
    if (dtype_bits(spec->dtype) == 0)
        return error_set(error, IMUX_UNSUPPORTED, "element type %d is not supported", (int)spec->dtype);
    if (spec->dtype == IMUX_STRING && memory != IMUX_HOST)
        return error_set(error, IMUX_UNSUPPORTED, "strings cannot be in device memory");
    if (spec->rank < IMUX_ANY || spec->rank > IMUX_MAX_RANK)
        return error_set(error, IMUX_UNSUPPORTED, "rank %d is outside 0 to %d", spec->rank, IMUX_MAX_RANK);
    return IMUX_OK;
}

static imux_status validate_list(const imux_tensor_spec *specs, size_t count, imux_memory memory,
                                 const char *noun, imux_error *error)
{
    if (count > IMUX_MAX_TENSORS)
        return error_set(error, IMUX_UNSUPPORTED, "it has %zu %ss, above the limit of %d", count, noun,
                         IMUX_MAX_TENSORS);
    for (size_t i = 0; i < count; i++) {
        TRY(error_within(validate_spec(specs, i, memory, error), error, "%s '%.80s'", noun,
                         specs[i].name ? specs[i].name : ""));
    }
    return IMUX_OK;
}

imux_status signature_validate(const imux_signature *signature, imux_error *error)
{
    if (signature->output_count == 0)
        return error_set(error, IMUX_INVALID_ARGUMENT, "it has no outputs");
    TRY(memory_validate(signature->memory, error));
    TRY(validate_list(signature->inputs, signature->input_count, signature->memory, "input", error));
    return validate_list(signature->outputs, signature->output_count, signature->memory, "output", error);
}

static imux_status find(const imux_tensor_spec *specs, size_t count, const char *noun, const char *name,
                        size_t guess, size_t *index, imux_error *error)
{
    *index = tensor_spec_find(specs, count, name, guess);
    if (*index < count)
        return IMUX_OK;
    char known[IMUX_MAX_MESSAGE] = "";
    for (size_t i = 0; i < count; i++)
        text_append(known, sizeof known, "%s'%s'", i ? ", " : "", specs[i].name);
    return error_set(error, IMUX_NOT_FOUND, "unknown %s '%s', expected %s", noun, name,
                     count ? known : "none");
}

imux_status signature_find_input(const imux_signature *signature, const char *name, size_t *index,
                                 imux_error *error)
{
    return find(signature->inputs, signature->input_count, "input", name, 0, index, error);
}

void signature_clear_inputs(const imux_signature *signature, imux_tensor *inputs)
{
    for (size_t i = 0; i < signature->input_count; i++)
        inputs[i].name = NULL;
}

static imux_status find_unbound(const imux_signature *signature, const char *name, size_t guess,
                                const imux_tensor *inputs, size_t *index, imux_error *error)
{
    TRY(find(signature->inputs, signature->input_count, "input", name, guess, index, error));
    return inputs[*index].name ? error_set(error, IMUX_INVALID_ARGUMENT, "input '%s' is given twice", name)
                               : IMUX_OK;
}

imux_status signature_reserve_input(const imux_signature *signature, const char *name, imux_tensor *inputs,
                                    size_t *index, imux_error *error)
{
    TRY(find_unbound(signature, name, 0, inputs, index, error));
    inputs[*index] = (imux_tensor){.name = signature->inputs[*index].name};
    return IMUX_OK;
}

imux_status signature_bind_input(const imux_signature *signature, enum scalar_check scalars,
                                 const imux_tensor *tensor, size_t guess, imux_tensor *inputs,
                                 imux_error *error)
{
    size_t index;
    TRY(find_unbound(signature, tensor->name, guess, inputs, &index, error));
    const imux_tensor_spec *spec = &signature->inputs[index];
    bool is_exempt = spec->rank == 0 && scalars == SCALARS_HAVE_ANY_SHAPE && tensor->dtype == spec->dtype;
    imux_status status = is_exempt ? IMUX_OK : tensor_check(tensor, spec, error);
    if (status == IMUX_OK)
        status = tensor_validate(tensor, error);
    TRY(error_within(status, error, "input '%s'", tensor->name));
    inputs[index] = *tensor;
    inputs[index].name = spec->name;
    return IMUX_OK;
}

imux_status signature_require_inputs(const imux_signature *signature, const imux_tensor *inputs,
                                     imux_error *error)
{
    for (size_t i = 0; i < signature->input_count; i++) {
        const imux_tensor_spec *spec = &signature->inputs[i];
        if (!inputs[i].name && !spec->optional)
            return error_set(error, IMUX_INVALID_ARGUMENT, "input '%s' is missing, expected %s %s",
                             spec->name, dtype_name(spec->dtype), tensor_spec_shape_text(spec).text);
    }
    return IMUX_OK;
}

imux_status signature_want_output(const imux_signature *signature, const char *name, uint32_t *wanted,
                                  size_t count, imux_error *error)
{
    size_t index;
    TRY(find(signature->outputs, signature->output_count, "output", name, count, &index, error));
    for (size_t i = 0; i < count; i++)
        if (wanted[i] == index)
            return error_set(error, IMUX_INVALID_ARGUMENT, "output '%s' is asked for twice", name);
    wanted[count] = (uint32_t)index;
    return IMUX_OK;
}

size_t signature_want_all(const imux_signature *signature, uint32_t *wanted)
{
    for (uint32_t i = 0; i < signature->output_count; i++)
        wanted[i] = i;
    return signature->output_count;
}
