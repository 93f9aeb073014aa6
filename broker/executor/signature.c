#include "broker/executor/signature.h"

#include <stdlib.h>
#include <string.h>

#include "broker/executor/loaded_model.h"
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

static imux_status validate_list(const imux_tensor_spec *specs, size_t count, size_t limit,
                                 imux_memory memory, const char *noun, imux_error *error)
{
    if (count > limit)
        return error_set(error, IMUX_UNSUPPORTED, "it has %zu %ss, above the limit of %zu", count, noun,
                         limit);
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
    TRY(validate_list(signature->inputs, signature->input_count, IMUX_MAX_INPUTS, signature->memory, "input",
                      error));
    return validate_list(signature->outputs, signature->output_count, IMUX_MAX_TENSORS, signature->memory,
                         "output", error);
}

static imux_status find(const imux_tensor_spec *specs, size_t count, const char *noun, const char *name,
                        size_t guess, size_t *index, imux_error *error)
{
    *index = tensor_spec_find(specs, count, name, guess);
    if (*index < count)
        return IMUX_OK;
    char known[IMUX_MAX_MESSAGE] = "";
    for (size_t i = 0; i < count && strlen(known) + 1 < sizeof known; i++)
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

static int compare_name(const void *name, const void *spec)
{
    return strcmp(name, (*(const imux_tensor_spec *const *)spec)->name);
}

static imux_status find_unbound(const struct loaded_model *model, const char *name, size_t guess,
                                const imux_tensor *inputs, size_t *index, imux_error *error)
{
    const imux_signature *signature = &model->signature;
    *index = guess;
    if (guess >= signature->input_count || strcmp(signature->inputs[guess].name, name) != 0) {
        const imux_tensor_spec *const *found = (const imux_tensor_spec *const *)bsearch(
            name, (void *)model->inputs_by_name, signature->input_count, sizeof(imux_tensor_spec *),
            compare_name);
        TRY(find(signature->inputs, signature->input_count, "input", name,
                 found ? (size_t)(*found - signature->inputs) : 0, index, error));
    }
    return inputs[*index].name ? error_set(error, IMUX_INVALID_ARGUMENT, "input '%s' is given twice", name)
                               : IMUX_OK;
}

imux_status signature_reserve_input(const struct loaded_model *model, const char *name, imux_tensor *inputs,
                                    size_t *index, imux_error *error)
{
    TRY(find_unbound(model, name, 0, inputs, index, error));
    inputs[*index] = (imux_tensor){.name = model->signature.inputs[*index].name};
    return IMUX_OK;
}

imux_status signature_bind_input(const struct loaded_model *model, const imux_tensor *tensor, size_t guess,
                                 imux_tensor *inputs, imux_error *error)
{
    size_t index;
    TRY(find_unbound(model, tensor->name, guess, inputs, &index, error));
    const imux_tensor_spec *spec = &model->signature.inputs[index];
    /* ONNX Runtime checks no shape of an input that is declared a scalar, and exporters rely on that. */
    bool is_exempt =
        spec->rank == 0 && model->config->backend == BACKEND_ONNX && tensor->dtype == spec->dtype;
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
