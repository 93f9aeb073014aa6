#include "tools/gateway/protocol/request.h"

#include <stdlib.h>

#include "shared/util/string_tensor.h"
#include "shared/util/tensor.h"
#include "tools/common/datatype.h"
#include "tools/gateway/protocol/elements.h"
#include "tools/gateway/protocol/outline.h"

#define refuse(error, ...) error_set(error, IMUX_INVALID_ARGUMENT, __VA_ARGS__)

/* Beyond any body, and small enough to be summed. */
#define LARGEST_SIZE (SIZE_MAX / 2 / IMUX_MAX_INPUTS)

/* A null counts as absent, as generated clients expect. */
static json_t *member(const json_t *object, const char *key)
{
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

/* This and the next leave the value alone if the key is absent. */
static imux_status get_number(const json_t *object, const char *key, uint64_t *number, imux_error *error)
{
    const json_t *value = member(object, key);
    if (value && (!json_is_integer(value) || json_integer_value(value) < 0))
        return refuse(error, "'%s' must be a whole number, 0 or more", key);
    *number = value ? (uint64_t)json_integer_value(value) : *number;
    return IMUX_OK;
}

static imux_status get_flag(const json_t *object, const char *key, bool *flag, imux_error *error)
{
    const json_t *value = member(object, key);
    if (value && !json_is_boolean(value))
        return refuse(error, "'%s' must be true or false", key);
    *flag = value ? json_is_true(value) : *flag;
    return IMUX_OK;
}

static imux_status get_name(const json_t *tensor, const char **name, imux_error *error)
{
    *name = json_string_value(member(tensor, "name"));
    if (!*name || strlen(*name) > IMUX_MAX_NAME)
        return refuse(error, "each input and output needs a 'name' of at most %d bytes", IMUX_MAX_NAME);
    return IMUX_OK;
}

/* Unknown parameters are ignored, but not those of extensions that would change the answer. */
static imux_status get_parameters(const json_t *object, const json_t **parameters, imux_error *error)
{
    static const char *const unsupported[] = {"shared_memory_region", "classification", "sequence_id"};
    *parameters = member(object, "parameters");
    if (*parameters && !json_is_object(*parameters))
        return refuse(error, "'parameters' must be an object");
    for (size_t i = 0; *parameters && i < COUNT_OF(unsupported); i++) {
        const json_t *value = member(*parameters, unsupported[i]);
        if (json_integer_value(value) || json_string_length(value))
            return refuse(error, "the parameter '%s' is not supported", unsupported[i]);
    }
    return IMUX_OK;
}

static imux_status read_shape(const json_t *shape, imux_tensor *tensor, imux_error *error)
{
    bool is_valid = json_is_array(shape) && json_array_size(shape) <= IMUX_MAX_RANK;
    for (; is_valid && tensor->rank < json_array_size(shape); tensor->rank++) {
        const json_t *length = json_array_get(shape, tensor->rank);
        tensor->shape[tensor->rank] = json_integer_value(length);
        is_valid = json_is_integer(length);
    }
    return is_valid ? IMUX_OK
                    : refuse(error, "'shape' must be an array of up to %d whole numbers", IMUX_MAX_RANK);
}

static imux_status read_datatype(const char *name, imux_tensor *tensor, imux_error *error)
{
    tensor->dtype = name ? datatype_find(name) : 0;
    return tensor->dtype ? IMUX_OK
                         : refuse(error, "'datatype' is '%.40s', expected one such as FP32, INT64 or BYTES",
                                  name ? name : "");
}

static imux_status add_binary(struct request *request, size_t index, uint64_t size, imux_error *error)
{
    if (size > LARGEST_SIZE)
        return error_set(error, IMUX_OUT_OF_MEMORY, "'binary_data_size' is too large");
    request->inputs[index].size = size;
    request->sources[index].offset = request->binary_size;
    request->binary_size += size;
    return tensor_validate(&request->inputs[index], error);
}

static imux_status read_source(const json_t *input, const struct outline *outline, struct request *request,
                               size_t index, imux_error *error)
{
    const json_t *parameters, *array = member(input, "data");
    uint64_t size = UINT64_MAX;
    TRY(get_parameters(input, &parameters, error));
    TRY(get_number(parameters, "binary_data_size", &size, error));
    if ((size != UINT64_MAX) == (array != NULL))
        return refuse(error, "it needs either 'data' or the parameter 'binary_data_size'");
    if (!array)
        return add_binary(request, index, size, error);
    request->has_arrays = true;
    request->sources[index].array = outline->arrays[json_integer_value(array)];
    return elements_measure(request->sources[index].array, &request->inputs[index], error);
}

static imux_status read_input(const json_t *input, const struct outline *outline, struct request *request,
                              size_t index, imux_error *error)
{
    imux_tensor *tensor = &request->inputs[index];
    TRY(read_datatype(json_string_value(member(input, "datatype")), tensor, error));
    TRY(read_shape(member(input, "shape"), tensor, error));
    return read_source(input, outline, request, index, error);
}

static imux_status blame(const imux_tensor *input, imux_status status, imux_error *error)
{
    return error_within(status, error, "input '%s'", input->name);
}

static imux_status read_output(const json_t *output, struct request *request, size_t index, imux_error *error)
{
    const json_t *parameters;
    TRY(get_name(output, &request->outputs[index], error));
    TRY(get_parameters(output, &parameters, error));
    return get_flag(parameters, "binary_data", &request->is_binary[index], error);
}

static imux_status read_options(const json_t *root, struct request *request, imux_error *error)
{
    const json_t *parameters, *id = member(root, "id");
    bool is_binary = false;
    request->id = json_string_value(id);
    if (id && !request->id)
        return refuse(error, "'id' must be a string");
    TRY(get_parameters(root, &parameters, error));
    TRY(get_number(parameters, "timeout", &request->timeout_us, error));
    TRY(get_number(parameters, "priority", &request->priority, error));
    TRY(get_flag(parameters, "binary_data_output", &is_binary, error));
    memset(request->is_binary, is_binary, sizeof request->is_binary);
    return IMUX_OK;
}

/* They share one block, which is never empty. */
static size_t size_of_tables(size_t inputs, size_t outputs)
{
    return inputs * (sizeof(imux_tensor) + sizeof(struct source)) + (outputs + 1) * sizeof(char *);
}

static imux_status make_tables(struct request *request, size_t inputs, size_t outputs, imux_error *error)
{
    request->inputs = calloc(1, size_of_tables(inputs, outputs));
    if (!request->inputs)
        return error_from_errno(error, "cannot allocate a request");
    request->sources = (void *)(request->inputs + inputs);
    request->outputs = (void *)(request->sources + inputs);
    request->input_count = inputs;
    request->output_count = outputs;
    return IMUX_OK;
}

static imux_status check_list(const json_t *list, const char *key, int limit, imux_error *error)
{
    if (json_is_array(list) && json_array_size(list) <= (size_t)limit)
        return IMUX_OK;
    return refuse(error, "'%s' must be an array of up to %d objects", key, limit);
}

imux_status request_parse(struct span json, struct request *request, imux_error *error)
{
    struct outline outline;
    TRY(outline_parse(json, &outline, error));
    request->root = outline.root;
    const json_t *inputs = member(outline.root, "inputs"), *outputs = member(outline.root, "outputs");
    TRY(check_list(inputs, "inputs", IMUX_MAX_INPUTS, error));
    if (outputs)
        TRY(check_list(outputs, "outputs", IMUX_MAX_TENSORS, error));
    TRY(read_options(outline.root, request, error));
    TRY(make_tables(request, json_array_size(inputs), json_array_size(outputs), error));
    for (size_t i = 0; i < request->input_count; i++) {
        const json_t *input = json_array_get(inputs, i);
        TRY(get_name(input, &request->inputs[i].name, error));
        TRY(blame(&request->inputs[i], read_input(input, &outline, request, i, error), error));
    }
    for (size_t i = 0; i < request->output_count; i++)
        TRY(read_output(json_array_get(outputs, i), request, i, error));
    return IMUX_OK;
}

/* The last dynamic dimension takes up the size. If there is another, it must be the batch's, and is 1. */
static imux_status deduce_shape(const imux_tensor_spec *spec, size_t size, imux_tensor *tensor,
                                imux_error *error)
{
    uint32_t open = 0;
    size_t count;
    tensor->rank = spec->rank == IMUX_ANY ? 1 : (uint32_t)spec->rank;
    for (uint32_t i = 0; i < tensor->rank; i++) {
        bool is_dynamic = spec->rank == IMUX_ANY || spec->shape[i] == IMUX_ANY;
        if (is_dynamic && open > 1)
            return refuse(error, "a bare body cannot tell the shape %s", tensor_spec_shape_text(spec).text);
        tensor->shape[i] = is_dynamic ? 1 : spec->shape[i];
        open = is_dynamic ? i + 1 : open;
    }
    TRY(tensor_count(tensor, &count, error));
    if (open && count && spec->dtype != IMUX_STRING)
        tensor->shape[open - 1] = (int64_t)(size * 8 / dtype_bits(spec->dtype) / count);
    return IMUX_OK;
}

imux_status request_for_bare_body(const imux_signature *signature, size_t size, struct request *request,
                                  imux_error *error)
{
    if (signature->input_count != 1)
        return refuse(error, "a bare body needs a model with one input, and this has %zu",
                      signature->input_count);
    TRY(make_tables(request, 1, 0, error));
    memset(request->is_binary, true, sizeof request->is_binary);
    imux_tensor *tensor = request->inputs;
    *tensor = (imux_tensor){.name = signature->inputs->name, .dtype = signature->inputs->dtype};
    TRY(blame(tensor, deduce_shape(signature->inputs, size, tensor, error), error));
    TRY(blame(tensor,
              add_binary(request, 0, tensor->dtype == IMUX_STRING ? strings_size(1, size) : size, error),
              error));
    request->binary_size = size;
    return IMUX_OK;
}

imux_status request_copy(const struct request *from, struct request *to, imux_error *error)
{
    *to = *from;
    json_incref(to->root);
    TRY(make_tables(to, from->input_count, from->output_count, error));
    memcpy(to->inputs, from->inputs, size_of_tables(from->input_count, from->output_count));
    return IMUX_OK;
}

imux_status request_check_binary_size(const struct request *request, size_t size, imux_error *error)
{
    if (size == request->binary_size)
        return IMUX_OK;
    return refuse(error, "the inputs' 'binary_data_size' add up to %zu, but %zu bytes follow the JSON",
                  request->binary_size, size);
}

static void copy_binary(const struct request *request, size_t index, struct span binary)
{
    const imux_tensor *input = &request->inputs[index];
    bool is_bare_string = !request->root && input->dtype == IMUX_STRING;
    if (is_bare_string)
        memcpy(strings_put_length(input->data, (uint32_t)binary.size), binary.data, binary.size);
    else if (input->size)
        memcpy(input->data, binary.data + request->sources[index].offset, input->size);
}

imux_status request_fill(const struct request *request, struct span binary, imux_error *error)
{
    for (size_t i = 0; i < request->input_count; i++) {
        const imux_tensor *input = &request->inputs[i];
        if (request->sources[i].array.size)
            TRY(blame(input, elements_read(request->sources[i].array, input, error), error));
        else
            copy_binary(request, i, binary);
    }
    return IMUX_OK;
}

void request_free(struct request *request)
{
    json_decref(request->root);
    free(request->inputs);
    *request = (struct request){.root = NULL};
}
