#include "tools/bench/workload.h"

#include <string.h>

#include "shared/util/error.h"
#include "shared/util/tensor.h"

/* One dimension of one of the model's inputs. */
struct dimension {
    const imux_tensor_spec *spec;
    uint32_t axis;
};

static bool is_dynamic(struct dimension dimension)
{
    return dimension.spec->rank == IMUX_ANY || dimension.spec->shape[dimension.axis] == IMUX_ANY;
}

/* Dynamic dimensions go together if they have one name, or have none and share an axis. */
static bool go_together(struct dimension first, struct dimension second)
{
    if (!is_dynamic(first) || !is_dynamic(second))
        return false;
    const char *first_name = first.spec->symbols[first.axis];
    const char *second_name = second.spec->symbols[second.axis];
    if (first_name && second_name)
        return strcmp(first_name, second_name) == 0;
    return !first_name && !second_name && first.axis == second.axis;
}

static void set_length(struct workload *workload, struct dimension dimension, int64_t length)
{
    for (size_t i = 0; i < workload->input_count; i++)
        for (uint32_t axis = 0; axis < workload->inputs[i].rank; axis++)
            if (go_together(dimension, (struct dimension){workload->specs[i], axis}))
                workload->inputs[i].shape[axis] = length;
}

static const struct values *given_lengths(const struct options *options, const char *input)
{
    for (size_t i = 0; i < options->shape_count; i++)
        if (strcmp(options->shapes[i].input, input) == 0)
            return &options->shapes[i].lengths;
    return NULL;
}

static imux_status add_input(struct workload *workload, const imux_tensor_spec *spec,
                             const struct options *options, imux_error *error)
{
    const struct values *given = given_lengths(options, spec->name);
    if (spec->optional && !given)
        return IMUX_OK;
    if (spec->rank == IMUX_ANY && !given)
        return error_set(error, IMUX_INVALID_ARGUMENT, "the model does not say its rank; add --shape");
    workload->specs[workload->input_count] = spec;
    imux_tensor *input = &workload->inputs[workload->input_count++];
    *input = (imux_tensor){.name = spec->name, .dtype = spec->dtype, .memory = options->memory};
    input->rank = given ? given->count : (uint32_t)spec->rank;
    for (uint32_t axis = 0; axis < input->rank; axis++)
        input->shape[axis] = given                           ? given->items[axis]
                             : spec->shape[axis] == IMUX_ANY ? 1
                                                             : spec->shape[axis];
    return tensor_check(input, spec, error);
}

/* An input that was given no shape follows those that were. */
static void follow_given_shapes(struct workload *workload, const struct options *options)
{
    for (size_t i = 0; i < workload->input_count; i++) {
        const struct values *given = given_lengths(options, workload->inputs[i].name);
        for (uint32_t axis = 0; given && axis < given->count; axis++)
            set_length(workload, (struct dimension){workload->specs[i], axis}, given->items[axis]);
    }
    /* Given shapes that disagree with each other stand as they were given. */
    for (size_t i = 0; i < workload->input_count; i++) {
        const struct values *given = given_lengths(options, workload->inputs[i].name);
        if (given)
            memcpy(workload->inputs[i].shape, given->items, sizeof given->items);
    }
}

static imux_status add_up_sizes(struct workload *workload, imux_error *error)
{
    workload->size = 0;
    for (imux_tensor *input = workload->inputs; input < workload->inputs + workload->input_count; input++) {
        TRY(tensor_size(input, &input->size, error));
        workload->size += input->size;
    }
    return IMUX_OK;
}

/* The first and the last, of the first input that has any. */
static imux_status find_dynamic(const struct workload *workload, struct dimension *first,
                                struct dimension *last, imux_error *error)
{
    first->spec = NULL;
    for (size_t i = 0; i < workload->input_count && !first->spec; i++)
        for (struct dimension next = {workload->specs[i], 0}; next.axis < workload->inputs[i].rank;
             next.axis++)
            if (is_dynamic(next)) {
                *first = first->spec ? *first : next;
                *last = next;
            }
    return first->spec ? IMUX_OK
                       : error_set(error, IMUX_INVALID_ARGUMENT,
                                   "--sizes and --lengths need an input with a dynamic dimension");
}

/* Bisects, since the dimension may occur in several inputs, or twice in one. */
static void scale(struct workload *workload, struct dimension dimension, size_t size)
{
    int64_t shortest = 1, longest = INT64_MAX;
    while (shortest < longest) {
        int64_t middle = shortest + (longest - shortest) / 2;
        set_length(workload, dimension, middle);
        if (add_up_sizes(workload, NULL) != IMUX_OK || workload->size >= size)
            longest = middle;
        else
            shortest = middle + 1;
    }
    set_length(workload, dimension, shortest);
}

static imux_status stretch(struct workload *workload, int64_t length, size_t size, imux_error *error)
{
    struct dimension first, last;
    TRY(find_dynamic(workload, &first, &last, error));
    if (length)
        set_length(workload, last, length);
    if (size)
        scale(workload, first, size);
    return IMUX_OK;
}

imux_status workload_init(struct workload *workload, const imux_signature *signature,
                          const struct options *options, int64_t length, size_t size, imux_error *error)
{
    if (signature->input_count > IMUX_MAX_TENSORS)
        return error_set(error, IMUX_UNSUPPORTED,
                         "the model has %zu inputs, and the benchmark takes at most %d",
                         signature->input_count, IMUX_MAX_TENSORS);
    for (size_t i = 0; i < options->shape_count; i++) {
        const struct named_shape *given = &options->shapes[i];
        if (tensor_spec_find(signature->inputs, signature->input_count, given->input, 0) ==
            signature->input_count)
            return error_set(error, IMUX_NOT_FOUND, "--shape: the model has no input '%s'", given->input);
        if (given_lengths(options, given->input) != &given->lengths)
            return error_set(error, IMUX_ALREADY_EXISTS, "--shape: '%s' is given twice", given->input);
    }
    workload->input_count = 0;
    for (size_t i = 0; i < signature->input_count; i++) {
        TRY(error_within(add_input(workload, &signature->inputs[i], options, error), error, "input '%s'",
                         signature->inputs[i].name));
    }
    follow_given_shapes(workload, options);
    if (length || size)
        TRY(stretch(workload, length, size, error));
    return add_up_sizes(workload, error);
}

json_t *workload_shape(const imux_tensor *input)
{
    json_t *shape = json_array();
    for (uint32_t axis = 0; axis < input->rank; axis++)
        json_array_append_new(shape, json_integer(input->shape[axis]));
    return shape;
}

/* Floats of 16 bits and more vary from 1/8 to 1/2. A byte of a narrower type holds equal elements. */
static uint64_t value_bits(imux_dtype dtype, size_t index)
{
    uint64_t step = index * 37 % 128;
    switch (dtype) {
    case IMUX_STRING:
        return 0; /* the length of an empty one */
    case IMUX_FLOAT32:
    case IMUX_COMPLEX64:
        return 0x3e000000 + (step << 17);
    case IMUX_FLOAT64:
    case IMUX_COMPLEX128:
        return 0x3fc0000000000000 + (step << 46);
    case IMUX_FLOAT16:
        return 0x3000 + (step << 4);
    case IMUX_BFLOAT16:
        return 0x3e00 + (step << 1);
    case IMUX_FLOAT8_E4M3FN:
    case IMUX_FLOAT8_E4M3FNUZ:
    case IMUX_FLOAT8_E5M2:
    case IMUX_FLOAT8_E5M2FNUZ:
        return 0x30;
    case IMUX_FLOAT8_E8M0:
        return 0x7e;
    case IMUX_UINT4:
    case IMUX_INT4:
    case IMUX_FLOAT4_E2M1:
        return 0x11;
    case IMUX_UINT2:
    case IMUX_INT2:
        return 0x55;
    default:
        return 1;
    }
}

static void make_up_values(imux_dtype dtype, void *data, size_t size)
{
    bool has_two_parts = dtype == IMUX_COMPLEX64 || dtype == IMUX_COMPLEX128;
    size_t width = (dtype_bits(dtype) + 7) / 8 / (has_two_parts ? 2 : 1);
    for (size_t index = 0; index < size / width; index++) {
        uint64_t bits = value_bits(dtype, index);
        memcpy((char *)data + index * width, &bits, width);
    }
}

void workload_fill(const imux_tensor *input, void *data)
{
    if (input->data)
        memcpy(data, input->data, input->size);
    else
        make_up_values(input->dtype, data, input->size);
}
