#include "tools/bench/inputs_file.h"

#include <string.h>

#include "shared/util/error.h"
#include "shared/util/tensor.h"
#include "shared/util/util.h"
#include "tools/bench/memory.h"

/* Follows the first elements only. store_values checks the others. */
static struct values shape_of(json_t *values)
{
    struct values shape = {0};
    for (; json_is_array(values) && shape.count < MAX_VALUES; values = json_array_get(values, 0))
        shape.items[shape.count++] = (int64_t)json_array_size(values);
    return shape;
}

static imux_status store_number(imux_tensor *input, size_t index, json_t *number, imux_error *error)
{
    json_int_t integer = json_integer_value(number);
    if (input->dtype == IMUX_FLOAT32 && json_is_number(number))
        ((float *)input->data)[index] = (float)json_number_value(number);
    else if (input->dtype == IMUX_INT64 && json_is_integer(number))
        ((int64_t *)input->data)[index] = integer;
    else if (input->dtype == IMUX_INT32 && json_is_integer(number) && integer == (int32_t)integer)
        ((int32_t *)input->data)[index] = (int32_t)integer;
    else
        return error_set(error, IMUX_INVALID_ARGUMENT,
                         "cannot make %s of a value; a file can give float32, int32 and int64",
                         dtype_name(input->dtype));
    return IMUX_OK;
}

/* `index` counts the parts of the tensor that the axes before `axis` tell apart. */
static imux_status store_values(imux_tensor *input, const struct values *shape, size_t axis, size_t index,
                                json_t *values, imux_error *error)
{
    if (axis == shape->count)
        return store_number(input, index, values, error);
    if (!json_is_array(values) || json_array_size(values) != (size_t)shape->items[axis])
        return error_set(error, IMUX_INVALID_ARGUMENT, "its lists differ in length");
    for (size_t i = 0; i < json_array_size(values); i++)
        TRY(store_values(input, shape, axis + 1, index * (size_t)input->shape[axis] + i,
                         json_array_get(values, i), error));
    return IMUX_OK;
}

static imux_status read_input(imux_tensor *input, json_t *values, imux_error *error)
{
    struct values shape = shape_of(values);
    TRY(memory_allocate(IMUX_HOST, input->size, &input->data, error));
    memset(input->data, 0, input->size);
    return store_values(input, &shape, 0, 0, values, error);
}

/* A tensor of the file has its shape as if --shape gave it, so the other inputs follow it. */
static imux_status add_shapes(struct options *options, const imux_signature *signature, json_t *request,
                              int64_t pad, imux_error *error)
{
    const char *name;
    json_t *values;
    json_object_foreach(request, name, values) {
        if (tensor_spec_find(signature->inputs, signature->input_count, name, 0) == signature->input_count)
            return error_set(error, IMUX_NOT_FOUND, "the model has no input '%s'", name);
        if (options->shape_count == COUNT_OF(options->shapes))
            return error_set(error, IMUX_INVALID_ARGUMENT, "with --shape it names too many inputs");
        struct values shape = shape_of(values);
        if (pad && shape.count)
            shape.items[shape.count - 1] = (shape.items[shape.count - 1] + pad - 1) / pad * pad;
        options->shapes[options->shape_count++] = (struct named_shape){name, shape};
    }
    return IMUX_OK;
}

static imux_status read_request(struct workload *workload, const imux_signature *signature,
                                const struct options *options, json_t *request, int64_t pad,
                                imux_error *error)
{
    if (!json_is_object(request))
        return error_set(error, IMUX_INVALID_ARGUMENT, "expected an object");
    struct options shaped = *options;
    TRY(add_shapes(&shaped, signature, request, pad, error));
    TRY(workload_init(workload, signature, &shaped, 0, 0, error));
    for (imux_tensor *input = workload->inputs; input < workload->inputs + workload->input_count; input++) {
        json_t *values = json_object_get(request, input->name);
        if (values)
            TRY(error_within(read_input(input, values, error), error, "input '%s'", input->name));
    }
    return IMUX_OK;
}

static imux_status read_requests(struct workload *workloads, const imux_signature *signature,
                                 const struct options *options, json_t *requests, int64_t pad,
                                 imux_error *error)
{
    if (json_array_size(requests) == 0 || json_array_size(requests) > MAX_TURNS)
        return error_set(error, IMUX_INVALID_ARGUMENT, "expected a list of 1 to %d requests", MAX_TURNS);
    for (size_t i = 0; i < json_array_size(requests); i++) {
        imux_status status =
            read_request(&workloads[i], signature, options, json_array_get(requests, i), pad, error);
        if (status == IMUX_OK && workloads[i].input_count != workloads[0].input_count)
            status = error_set(error, IMUX_INVALID_ARGUMENT, "expected as many inputs as the first has");
        TRY(error_within(status, error, "request %zu", i + 1));
    }
    return IMUX_OK;
}

imux_status inputs_file_read(struct workload *workloads, size_t *count, const imux_signature *signature,
                             const struct options *options, int64_t pad, imux_error *error)
{
    json_error_t problem;
    json_t *requests = json_load_file(options->inputs, 0, &problem);
    imux_status status = requests ? read_requests(workloads, signature, options, requests, pad, error)
                                  : error_set(error, IMUX_INVALID_ARGUMENT, "%s", problem.text);
    *count = json_array_size(requests);
    json_decref(requests);
    return error_within(status, error, "%s", options->inputs);
}
