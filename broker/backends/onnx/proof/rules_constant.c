/* Tensors that depend on no input's elements. */
#include "broker/backends/onnx/proof/rules.h"
#include "shared/util/half.h"
#include "shared/util/tensor.h"

/* Up to here a double holds every integer. */
#define LARGEST_EXACT 9007199254740992.0

/* One element. `integer` is exact where `real` is not. */
struct number {
    double real;
    int64_t integer;
};

static struct number of_integer(int64_t integer)
{
    return (struct number){(double)integer, integer};
}

static struct number of_real(double real)
{
    return (struct number){real, fabs(real) < LARGEST_EXACT ? (int64_t)real : 0};
}

static struct number read_raw(const Onnx__Tensor *tensor, size_t index)
{
    union {
        int64_t wide;
        int32_t narrow;
        uint8_t flag;
        uint16_t half;
        float single;
        double real;
    } element = {0};
    size_t size = dtype_bits(tensor->data_type) / 8;
    if ((index + 1) * size > tensor->raw_data.len)
        return of_real(NAN);
    memcpy(&element, tensor->raw_data.data + index * size, size);
    switch (tensor->data_type) {
    case IMUX_INT64:
        return of_integer(element.wide);
    case IMUX_INT32:
        return of_integer(element.narrow);
    case IMUX_BOOL:
        return of_integer(element.flag != 0);
    case IMUX_FLOAT16:
        return of_real(half_widen(IMUX_FLOAT16, element.half));
    case IMUX_FLOAT32:
        return of_real(element.single);
    default:
        return of_real(element.real);
    }
}

/* NAN for a type that shapes and masks are not made of, and for data in another file. */
static struct number read_element(const Onnx__Tensor *tensor, size_t index)
{
    imux_dtype type = tensor->data_type;
    if (tensor->data_location != 0 || !(type_is_followed(type) || type_is_float(type)) ||
        type == IMUX_BFLOAT16)
        return of_real(NAN);
    if (tensor->has_raw_data)
        return read_raw(tensor, index);
    if (type == IMUX_INT64 && index < tensor->n_int64_data)
        return of_integer(tensor->int64_data[index]);
    if (type_is_followed(type) && type != IMUX_INT64 && index < tensor->n_int32_data)
        return of_integer(type == IMUX_BOOL ? tensor->int32_data[index] != 0 : tensor->int32_data[index]);
    if (type == IMUX_FLOAT16 && index < tensor->n_int32_data)
        return of_real(half_widen(IMUX_FLOAT16, (uint16_t)tensor->int32_data[index]));
    if (type == IMUX_FLOAT32 && index < tensor->n_float_data)
        return of_real(tensor->float_data[index]);
    return of_real(type == IMUX_FLOAT64 && index < tensor->n_double_data ? tensor->double_data[index] : NAN);
}

const struct value *constant_read(struct analysis *analysis, const Onnx__Tensor *tensor)
{
    struct value *value = value_new(analysis);
    value->type = tensor->data_type;
    for (size_t axis = 0; axis < tensor->n_dims; axis++)
        value_append(analysis, value, dimension_fixed(analysis, tensor->dims[axis]));
    if (!value_allocate_items(analysis, value))
        return value;
    for (size_t i = 0; i < value->item_count; i++) {
        struct number number = read_element(tensor, i);
        value->uniform = i == 0 || number.real == value->uniform ? number.real : NAN;
        value->items[i] = number.real == (double)number.integer ? term_constant(analysis, number.integer)
                                                                : term_unknown(analysis, INT64_MIN);
    }
    return value;
}

static void constant(struct analysis *analysis, struct node *node)
{
    NEED(analysis, node->proto->n_attributes == 1 && node->input_count == 0, "has no single value");
    Onnx__Attribute *given = node->proto->attributes[0];
    bool is_list = given->name[strlen(given->name) - 1] == 's';
    int64_t count = (int64_t)(given->n_integers + given->n_reals + given->n_texts);
    Onnx__Tensor tensor = {.n_dims = is_list, .dims = &count, .data_type = IMUX_STRING};
    if (strstr(given->name, "_int")) {
        tensor.data_type = IMUX_INT64;
        tensor.int64_data = is_list ? given->integers : &given->integer;
        tensor.n_int64_data = is_list ? given->n_integers : 1;
    } else if (strstr(given->name, "_float")) {
        tensor.data_type = IMUX_FLOAT32;
        tensor.float_data = is_list ? given->reals : &given->real;
        tensor.n_float_data = is_list ? given->n_reals : 1;
    }
    node->outputs[0] = constant_read(analysis, given->tensor ? given->tensor : &tensor);
}

static void constant_of_shape(struct analysis *analysis, struct node *node)
{
    const Onnx__Attribute *given = node_attribute(node, "value");
    const struct value *fill = given && given->tensor ? constant_read(analysis, given->tensor) : NULL;
    struct value *value = value_of_shape(analysis, node_list(analysis, node, NULL, 0));
    value->type = fill ? fill->type : IMUX_FLOAT32;
    value->uniform = fill ? fill->uniform : 0;
    if (fill && fill->item_count == 1 && value_allocate_items(analysis, value))
        for (size_t i = 0; i < value->item_count; i++)
            value->items[i] = fill->items[0];
    node->outputs[0] = value;
}

static const struct term *scalar_input(struct analysis *analysis, const struct node *node, size_t input)
{
    const struct value *list = node_list(analysis, node, NULL, input);
    NEED(analysis, list->item_count == 1, "takes a limit that is not a scalar");
    return list->items[0];
}

/* A range over the padded length starts with each member's own. One over the rows numbers them anew. */
static void range(struct analysis *analysis, struct node *node)
{
    const struct term *start = scalar_input(analysis, node, 0), *limit = scalar_input(analysis, node, 1),
                      *step = scalar_input(analysis, node, 2), *span = term_subtract(analysis, limit, start);
    if (start->factors || step->factors || (span->factors && !term_is(step, 1)))
        refuse_as_number(analysis, start->factors | step->factors | span->factors);
    struct value *value = value_new(analysis);
    bool is_counted = term_is(step, 1) && span->least >= 0;
    value->type = node->inputs[1]->type;
    value_append(analysis, value, is_counted ? dimension_of(analysis, span) : dimension_unknown(analysis));
    value->bound = is_counted && term_is(start, 0) && !type_is_float(value->type) ? span : NULL;
    if (value->bound == analysis->factors[ROWS]) {
        value->row_stride = value->bound = term_constant(analysis, 1);
    } else if (span->factors) {
        if (!dimension_is(analysis, &value->dims[0], LENGTH))
            refuse_as_number(analysis, span->factors);
        value->dims[0].is_position = value->bound;
    } else if (is_counted && type_is_followed(value->type) && value_allocate_items(analysis, value)) {
        for (size_t i = 0; i < value->item_count; i++)
            value->items[i] = term_plus(analysis, start, (int64_t)i);
    }
    node->outputs[0] = value;
}

static void shape(struct analysis *analysis, struct node *node)
{
    const struct value *x = node->inputs[0];
    const struct term *sizes[IMUX_MAX_RANK];
    int64_t start = node_integer(node, "start", 0), end = node_integer(node, "end", x->rank);
    size_t count = 0;
    for (int axis = 0; axis < x->rank; axis++)
        if (axis >= (start < 0 ? start + x->rank : start) && axis < (end < 0 ? end + x->rank : end))
            sizes[count++] = x->dims[axis].size;
    node->outputs[0] = value_of_items(analysis, 1, sizes, count);
}

static void size(struct analysis *analysis, struct node *node)
{
    const struct term *count = value_product(analysis, node->inputs[0], 0, node->inputs[0]->rank);
    node->outputs[0] = value_of_items(analysis, 0, &count, 1);
}

const struct rule constant_rules[] = {
    {"Constant", constant, "value value_int value_ints value_float value_floats value_string value_strings",
     0, 0, 0},
    {"ConstantOfShape", constant_of_shape, "value", 1, 1, INPUT(0)},
    {"Range", range, "stash_type", 3, 3, ALL_INPUTS},
    {"Shape", shape, "start end", 1, 1, INPUT(0)},
    {"Size", size, "", 1, 1, INPUT(0)},
    {0},
};
