#include "broker/backends/onnx/signature.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "shared/util/tensor.h"

#define KEYS_SUFFIX ".keys"
#define SHAPES_SUFFIX ".shapes"

/* The runtime's calls for one list of a session's values. */
struct value_list {
    const char *noun;
    OrtStatus *(*name)(const OrtSession *session, size_t index, OrtAllocator *allocator, char **name);
    OrtStatus *(*type)(const OrtSession *session, size_t index, OrtTypeInfo **type);
    imux_status (*add)(struct onnx_signature *signature, const char *name, const OrtTypeInfo *type,
                       imux_error *error);
};

/* The second tensor of a sequence. */
static imux_status name_companion(imux_tensor_spec *spec, const char *name, const char *suffix,
                                  imux_error *error)
{
    char *joined;
    if (asprintf(&joined, "%s%s", name, suffix) < 0)
        return error_from_errno(error, "cannot copy a name");
    spec->name = joined;
    return IMUX_OK;
}

static imux_tensor_spec shapes_spec(bool is_optional)
{
    return (imux_tensor_spec){
        .dtype = IMUX_INT64, .rank = 2, .optional = is_optional, .shape = {IMUX_ANY, IMUX_ANY}};
}

static imux_status add_input(struct onnx_signature *signature, const char *name, const OrtTypeInfo *type,
                             imux_error *error)
{
    size_t index = signature->input_count++;
    imux_tensor_spec *spec = &signature->inputs[index];
    bool is_sequence;
    TRY(onnx_copy_text(name, &spec->name, error));
    TRY(onnx_type_read_input(type, spec, &is_sequence, error));
    if (!is_sequence)
        return IMUX_OK;
    signature->input_forms[index] = ONNX_SEQUENCE_ELEMENTS;
    signature->input_forms[index + 1] = ONNX_SEQUENCE_SHAPES;
    signature->inputs[signature->input_count++] = shapes_spec(spec->optional);
    return name_companion(spec + 1, name, SHAPES_SUFFIX, error);
}

/* Some exporters list every weight this way. Those past the limits keep their defaults. */
static imux_status add_input_with_default(struct onnx_signature *signature, const char *name,
                                          const OrtTypeInfo *type, imux_error *error)
{
    if (signature->input_count >= IMUX_MAX_TENSORS || strlen(name) > IMUX_MAX_NAME)
        return IMUX_OK;
    signature->inputs[signature->input_count].optional = true;
    return add_input(signature, name, type, error);
}

static imux_status add_companion(struct onnx_signature *signature, const char *name, imux_dtype key_type,
                                 imux_error *error)
{
    size_t index = signature->output_count++;
    signature->rules[index] = (struct onnx_output_rule){
        .form = key_type ? ONNX_MAP_KEYS : ONNX_SEQUENCE_SHAPES, .value_name = name};
    signature->outputs[index] =
        key_type ? (imux_tensor_spec){.dtype = key_type, .rank = 1, .shape = {IMUX_ANY}} : shapes_spec(false);
    return name_companion(&signature->outputs[index], name, key_type ? KEYS_SUFFIX : SHAPES_SUFFIX, error);
}

/* The limits of the broker's own, past which an output is left out. */
static imux_status check_output(const imux_tensor_spec *spec, size_t index, bool is_sequence,
                                imux_error *error)
{
    if (index + is_sequence >= IMUX_MAX_TENSORS)
        return error_set(error, IMUX_UNSUPPORTED, "at most %d outputs are served", IMUX_MAX_TENSORS);
    if (strlen(spec->name) + (is_sequence ? strlen(SHAPES_SUFFIX) : 0) > IMUX_MAX_NAME)
        return error_set(error, IMUX_UNSUPPORTED, "its name must have 1 to %d bytes", IMUX_MAX_NAME);
    return IMUX_OK;
}

static void free_spec(imux_tensor_spec *spec)
{
    free((char *)spec->name);
    for (size_t d = 0; d < IMUX_MAX_RANK; d++)
        free((char *)spec->symbols[d]);
    *spec = (imux_tensor_spec){0};
}

static imux_status omit_last_output(struct onnx_signature *signature, const imux_error *reason)
{
    imux_tensor_spec *spec = &signature->outputs[--signature->output_count];
    if (signature->omitted_count++ == 0) {
        error_copy(&signature->first_omission, reason);
        error_add_context(&signature->first_omission, "output '%.80s'", spec->name);
    }
    free_spec(spec);
    return IMUX_OK;
}

static imux_status add_output(struct onnx_signature *signature, const char *name, const OrtTypeInfo *type,
                              imux_error *error)
{
    size_t index = signature->output_count;
    /* A graph may list one value twice. */
    if (tensor_spec_find(signature->outputs, index, name, 0) < index)
        return IMUX_OK;
    imux_tensor_spec *spec = &signature->outputs[signature->output_count++];
    imux_dtype key_type;
    TRY(onnx_copy_text(name, &spec->name, error));
    bool is_sequence;
    imux_status status = onnx_type_read_output(type, spec, &is_sequence, &key_type, error);
    if (status == IMUX_OK)
        status = check_output(spec, index, is_sequence, error);
    if (status != IMUX_OK)
        return status == IMUX_UNSUPPORTED ? omit_last_output(signature, error) : status;
    enum onnx_form form = !is_sequence ? ONNX_TENSOR : key_type ? ONNX_MAP_VALUES : ONNX_SEQUENCE_ELEMENTS;
    signature->rules[index] = (struct onnx_output_rule){.form = form, .value_name = spec->name};
    return is_sequence ? add_companion(signature, spec->name, key_type, error) : IMUX_OK;
}

static imux_status read_list(struct onnx_signature *signature, const OrtSession *session,
                             struct value_list list, size_t count, imux_error *error)
{
    OrtAllocator *allocator;
    TRY_ORT(ort->GetAllocatorWithDefaultOptions(&allocator));
    for (size_t i = 0; i < count; i++) {
        char *name;
        OrtTypeInfo *type = NULL;
        TRY_ORT(list.name(session, i, allocator, &name));
        imux_status status = ort_check(list.type(session, i, &type), IMUX_UNSUPPORTED, error);
        if (status == IMUX_OK)
            status = list.add(signature, name, type, error);
        if (status != IMUX_OK)
            error_add_context(error, "%s '%s'", list.noun, name);
        ort->ReleaseTypeInfo(type);
        allocator->Free(allocator, name);
        TRY(status);
    }
    return IMUX_OK;
}

static bool find_source(const struct onnx_signature *signature, const char *symbol,
                        struct onnx_dimension_source *source)
{
    size_t input;
    uint32_t dimension;
    if (!tensor_spec_find_symbol(signature->inputs, signature->input_count, symbol, &input, &dimension))
        return false;
    *source = (struct onnx_dimension_source){(uint16_t)input, (uint16_t)dimension};
    return true;
}

static bool derive_rule(const struct onnx_signature *signature, const imux_tensor_spec *output,
                        struct onnx_output_rule *rule)
{
    if (output->dtype == IMUX_STRING || output->rank == IMUX_ANY)
        return false;
    /* The runtime reports success without writing a given buffer for an output that is itself an input. */
    size_t count = signature->input_count;
    if (tensor_spec_find(signature->inputs, count, output->name, 0) < count)
        return false;
    for (int32_t d = 0; d < output->rank; d++)
        if (output->shape[d] == IMUX_ANY && !find_source(signature, output->symbols[d], &rule->sources[d]))
            return false;
    return true;
}

imux_status onnx_signature_read(struct onnx_signature *signature, const OrtSession *session,
                                imux_error *error)
{
    size_t inputs, defaults, outputs;
    TRY_ORT(ort->SessionGetInputCount(session, &inputs));
    TRY_ORT(ort->SessionGetOverridableInitializerCount(session, &defaults));
    TRY_ORT(ort->SessionGetOutputCount(session, &outputs));
    /* Each value may be a sequence, and calloc may refuse zero. */
    signature->inputs = calloc(2 * inputs + defaults + 1, sizeof *signature->inputs);
    signature->input_forms = calloc(2 * inputs + defaults + 1, sizeof *signature->input_forms);
    signature->outputs = calloc(2 * outputs + 1, sizeof *signature->outputs);
    signature->rules = calloc(2 * outputs + 1, sizeof *signature->rules);
    if (!signature->inputs || !signature->input_forms || !signature->outputs || !signature->rules)
        return error_from_errno(error, "cannot describe the model");
    TRY(read_list(
        signature, session,
        (struct value_list){"input", ort->SessionGetInputName, ort->SessionGetInputTypeInfo, add_input},
        inputs, error));
    TRY(read_list(signature, session,
                  (struct value_list){"input", ort->SessionGetOverridableInitializerName,
                                      ort->SessionGetOverridableInitializerTypeInfo, add_input_with_default},
                  defaults, error));
    TRY(read_list(
        signature, session,
        (struct value_list){"output", ort->SessionGetOutputName, ort->SessionGetOutputTypeInfo, add_output},
        outputs, error));
    if (signature->omitted_count && !signature->output_count) {
        error_copy(error, &signature->first_omission);
        return IMUX_UNSUPPORTED;
    }
    for (size_t i = 0; i < signature->output_count; i++)
        signature->rules[i].predictable =
            derive_rule(signature, &signature->outputs[i], &signature->rules[i]);
    return IMUX_OK;
}

static void free_specs(imux_tensor_spec *specs, size_t count)
{
    for (size_t i = 0; i < count; i++)
        free_spec(&specs[i]);
    free(specs);
}

void onnx_signature_destroy(struct onnx_signature *signature)
{
    free_specs(signature->inputs, signature->input_count);
    free_specs(signature->outputs, signature->output_count);
    free(signature->input_forms);
    free(signature->rules);
}

bool onnx_signature_is_keys(const imux_signature *signature, size_t index)
{
    const char *name = signature->outputs[index].name,
               *map = index > 0 ? signature->outputs[index - 1].name : NULL;
    return map && strncmp(name, map, strlen(map)) == 0 && strcmp(name + strlen(map), KEYS_SUFFIX) == 0;
}

bool onnx_signature_predict(const struct onnx_signature *signature, size_t index, const imux_tensor *inputs,
                            imux_tensor *output)
{
    const struct onnx_output_rule *rule = &signature->rules[index];
    const imux_tensor_spec *spec = &signature->outputs[index];
    if (!rule->predictable)
        return false;
    output->dtype = spec->dtype;
    output->rank = (uint32_t)spec->rank;
    for (int32_t d = 0; d < spec->rank; d++) {
        const imux_tensor *source = &inputs[rule->sources[d].input];
        if (spec->shape[d] == IMUX_ANY && !source->name)
            return false;
        output->shape[d] =
            spec->shape[d] == IMUX_ANY ? source->shape[rule->sources[d].dimension] : spec->shape[d];
    }
    return true;
}
