/* Operators that compute each element from those at the same place, after broadcasting. */
#include "broker/backends/onnx/proof/mask_levels.h"
#include "broker/backends/onnx/proof/rules.h"
#include "broker/config/config.h"
#include "shared/util/util.h"

/* Up to here a float32 holds every integer. */
enum { LARGEST_EXACT_FLOAT = 1 << 24 };

static struct value *broadcast_inputs(struct analysis *analysis, const struct node *node)
{
    struct value *result = value_like(analysis, node->inputs[0]);
    for (size_t i = 1; i < node->input_count; i++)
        if (node->inputs[i])
            result = value_broadcast(analysis, result, node->inputs[i]);
    return result;
}

static void opaque(struct analysis *analysis, struct node *node)
{
    node->outputs[0] = broadcast_inputs(analysis, node);
}

static void same_type(struct analysis *analysis, struct node *node)
{
    struct value *result = broadcast_inputs(analysis, node);
    result->type = node->inputs[0]->type;
    node->outputs[0] = result;
}

static void floats_only(struct analysis *analysis, struct node *node)
{
    struct value *result = broadcast_inputs(analysis, node);
    result->type = IMUX_FLOAT32;
    node->outputs[0] = result;
}

static void identity(struct analysis *analysis, struct node *node)
{
    (void)analysis;
    node->outputs[0] = node->inputs[0];
}

/* Arithmetic, which shapes and masks are made with */

static const struct term *compute_comparison(struct analysis *analysis, const struct node *node,
                                             const struct term *a, const struct term *b)
{
    if (node_is(node, "Equal"))
        return term_equal(analysis, a, b);
    if (node_is(node, "Less") || node_is(node, "Greater"))
        return node_is(node, "Less") ? term_less(analysis, a, b) : term_less(analysis, b, a);
    if (node_is(node, "GreaterOrEqual") || node_is(node, "LessOrEqual"))
        return term_not(analysis,
                        node_is(node, "LessOrEqual") ? term_less(analysis, b, a) : term_less(analysis, a, b));
    return NULL;
}

static const struct term *compute_unary(struct analysis *analysis, const struct node *node,
                                        const struct term *a)
{
    if (node_is(node, "Neg"))
        return term_subtract(analysis, term_constant(analysis, 0), a);
    if (node_is(node, "Not"))
        return term_not(analysis, a);
    return node_is(node, "Abs") && a->least >= 0 ? a : NULL;
}

/* NULL if it is not followed. */
static const struct term *compute(struct analysis *analysis, const struct node *node,
                                  const struct term *const *operands)
{
    const struct term *a = operands[0], *b = operands[1];
    if (node_is(node, "Where") && node->input_count == 3)
        return term_select(analysis, a, b, operands[2]);
    if (node->input_count != 2)
        return compute_unary(analysis, node, a);
    if (node_is(node, "Add") || node_is(node, "Sub"))
        return (node_is(node, "Add") ? term_add : term_subtract)(analysis, a, b);
    if (node_is(node, "Mul") || node_is(node, "Div"))
        return (node_is(node, "Mul") ? term_multiply : term_divide)(analysis, a, b);
    if (node_is(node, "Max") || node_is(node, "Or"))
        return term_max(analysis, a, b);
    if (node_is(node, "Min") || node_is(node, "And"))
        return term_min(analysis, a, b);
    /* The two kinds of Mod differ only for negative numbers. */
    if (node_is(node, "Mod") && a->least >= 0 && b->least > 0)
        return term_subtract(analysis, a, term_multiply(analysis, term_divide(analysis, a, b), b));
    return compute_comparison(analysis, node, a, b);
}

static imux_dtype operand_type(const struct node *node)
{
    for (size_t i = node_is(node, "Where"); i < node->input_count; i++)
        if (node->inputs[i]->type)
            return node->inputs[i]->type;
    return 0;
}

/* The rows cancel out of a quotient or a comparison only if no batch makes the product wrap around. */
static void need_no_overflow(struct analysis *analysis, const struct term *const *operands, imux_dtype type)
{
    int64_t limit = (type == IMUX_INT64 ? INT64_MAX : INT32_MAX) / MAX_BATCH_ROWS;
    for (size_t i = 0; i < 2; i++)
        if (operands[i]->factors && (operands[i]->sample > limit || operands[i]->sample < -limit))
            refuse_as_number(analysis, operands[i]->factors);
}

/* The rows and the length may become factors of a size, and nothing else. */
static bool compute_items(struct analysis *analysis, const struct node *node, struct value *result)
{
    const struct value *operands[3];
    unsigned factors = 0;
    if (node->input_count > COUNT_OF(operands) || !type_is_followed(operand_type(node)) ||
        !value_allocate_items(analysis, result))
        return false;
    for (size_t i = 0; i < node->input_count; i++) {
        struct value *spread = value_like(analysis, result);
        const struct value *operand = value_with_items(analysis, node->inputs[i]);
        NEED(analysis, operand, "has an operand that cannot be followed");
        value_broadcast_items(analysis, spread, operand);
        factors |= value_item_factors(operand);
        operands[i] = spread;
    }
    for (size_t i = 0; i < result->item_count; i++) {
        const struct term *items[3];
        for (size_t operand = 0; operand < COUNT_OF(items); operand++)
            items[operand] = operands[MIN(operand, node->input_count - 1)]->items[i];
        const struct term *item = compute(analysis, node, items);
        if (item && result->type == IMUX_INT32 && term_is_constant(item) &&
            item->key.number != (int32_t)item->key.number)
            item = NULL;
        if (item ? !term_shared_part(analysis, item) : factors != 0)
            refuse_as_number(analysis, factors);
        if (item && !item->factors)
            need_no_overflow(analysis, items, operand_type(node));
        result->items[i] = item ? item : term_unknown(analysis, INT64_MIN);
    }
    return true;
}

static bool is_row_number(const struct value *value)
{
    return value->row_stride && value->bound && term_is(value->bound, 1);
}

/* Gives `result` what is known of `index` as an index. */
static void copy_index(struct value *result, const struct value *index)
{
    result->row_stride = index->row_stride;
    result->bound = index->bound;
    for (int axis = 0; axis < index->rank; axis++)
        result->dims[axis + result->rank - index->rank].is_position = index->dims[axis].is_position;
}

/* Follows the steps of `row * stride + i`. `a` and `b` are tried in both orders. */
static bool compute_index(struct analysis *analysis, const struct node *node, const struct value *a,
                          const struct value *b, struct value *result)
{
    const struct term *scalar = b->item_count == 1 ? b->items[0] : NULL;
    if (node_is(node, "Add") && a->bound && scalar && term_is(scalar, 0)) {
        copy_index(result, a);
    } else if (node_is(node, "Mul") && is_row_number(a) && scalar && !(scalar->factors & 1U << ROWS)) {
        copy_index(result, a);
        result->row_stride = term_multiply(analysis, a->row_stride, scalar);
    } else if (node_is(node, "Add") && is_row_number(a) && b->bound) {
        need_ordinary(analysis, b);
        copy_index(result, b);
        result->row_stride = a->row_stride;
    } else if (node_is(node, "Max") && (a->row_stride || a->is_unreadable)) {
        /* PyTorch finds the shape that several indices broadcast to like this. */
        result->is_unreadable = true;
    } else {
        return false;
    }
    return true;
}

static void arithmetic(struct analysis *analysis, struct node *node)
{
    const struct value *const *inputs = node->inputs;
    struct value *result = broadcast_inputs(analysis, node);
    bool is_test = strstr(node->proto->op_type, "Equal") || node_is(node, "Less") ||
                   node_is(node, "Greater") || node_is(node, "IsNaN");
    result->type = is_test ? IMUX_BOOL : operand_type(node);
    /* Dividing an integer by a padded zero would crash the runtime. */
    if (node_is(node, "Div") || node_is(node, "Mod"))
        NEED(analysis, type_is_float(result->type) || value_find_axis(inputs[1], LENGTH) == NO_AXIS,
             "may divide integers by the padding");
    bool is_index = node->input_count == 2 && (compute_index(analysis, node, inputs[0], inputs[1], result) ||
                                               compute_index(analysis, node, inputs[1], inputs[0], result));
    if (!is_index && !compute_items(analysis, node, result))
        for (size_t i = 0; i < node->input_count; i++)
            need_ordinary(analysis, inputs[i]);
    mask_levels_apply(node, node->input_count, result);
    node->outputs[0] = result;
}

/* Casts */

/* NULL if it may change. tf2onnx passes shapes through floats, to slice them. */
static const struct term *cast_item(struct analysis *analysis, const struct term *item, imux_dtype from,
                                    imux_dtype to)
{
    int64_t limit = to == IMUX_INT64     ? INT64_MAX
                    : to == IMUX_INT32   ? INT32_MAX
                    : to == IMUX_FLOAT32 ? LARGEST_EXACT_FLOAT
                                         : 0;
    /* An unknown float may be a fraction, and so is not the integer that it is cast to. */
    if (!type_is_followed(from) && item->key.operation == OPERATION_UNKNOWN && item->least < 0)
        return NULL;
    if (to == IMUX_BOOL)
        return term_not(analysis, term_not(analysis, item));
    if (term_is_constant(item) && to != IMUX_INT64)
        return item->key.number <= limit && item->key.number >= -limit ? item : NULL;
    return limit ? item : NULL;
}

static void cast(struct analysis *analysis, struct node *node)
{
    const struct value *x = node->inputs[0];
    struct value *result = value_like(analysis, x);
    result->type = node_is(node, "Cast") ? (imux_dtype)node_integer(node, "to", 0)
                                         : node->inputs[node->input_count - 1]->type;
    if (x->bound && (result->type == IMUX_INT64 || result->type == IMUX_INT32))
        copy_index(result, x);
    else if (!x->items)
        need_ordinary(analysis, x);
    if (x->items && value_allocate_items(analysis, result)) {
        for (size_t i = 0; i < x->item_count; i++) {
            const struct term *item = cast_item(analysis, x->items[i], x->type, result->type);
            if (item ? !term_shared_part(analysis, item) : x->items[i]->factors != 0)
                refuse_as_number(analysis, x->items[i]->factors);
            result->items[i] = item ? item : term_unknown(analysis, INT64_MIN);
        }
    }
    result->counts_mask = x->counts_mask && (result->type == IMUX_INT64 || result->type == IMUX_INT32);
    mask_levels_apply(node, 1, result);
    node->outputs[0] = result;
}

/* Others */

static void dropout(struct analysis *analysis, struct node *node)
{
    const struct value *is_training = node_input(node, 2);
    need_shared_inputs(analysis, node, 1);
    NEED(analysis, !is_training || (is_training->item_count == 1 && term_is(is_training->items[0], 0)),
         "may be in training mode");
    node->outputs[0] = node->inputs[0];
    node->outputs[1] = value_like(analysis, node->inputs[0]);
}

static void with_parameters(struct analysis *analysis, struct node *node)
{
    need_shared_inputs(analysis, node, 1);
    node->outputs[0] = value_like(analysis, node->inputs[0]);
}

static void clip(struct analysis *analysis, struct node *node)
{
    struct value *result = value_like(analysis, node->inputs[0]);
    need_shared_inputs(analysis, node, 1);
    result->type = node->inputs[0]->type;
    node->outputs[0] = result;
}

/* The scale is one number, or one for each place along an axis, or one for each block of a tensor. */
static void quantize(struct analysis *analysis, struct node *node)
{
    const struct value *x = node->inputs[0], *scale = node->inputs[1];
    if (node_integer(node, "block_size", 0) != 0)
        need_shared_axes(analysis, x, 0, x->rank);
    else if (!term_is(value_product(analysis, scale, 0, scale->rank), 1))
        need_shared_axis(analysis, x, node_axis(analysis, node, 1, x->rank));
    with_parameters(analysis, node);
}

static void quantized_pair(struct analysis *analysis, struct node *node)
{
    NEED(analysis, node_input(node, 3), "lacks its second operand");
    need_shared(analysis, node->inputs[1]);
    need_shared(analysis, node->inputs[2]);
    need_shared_inputs(analysis, node, 4);
    node->outputs[0] = value_broadcast(analysis, node->inputs[0], node->inputs[3]);
}

static void dynamic_quantization(struct analysis *analysis, struct node *node)
{
    (void)node;
    analysis_end(analysis, REMEDY_QUANTIZE_STATICALLY, "takes its scale from all rows together");
}

const struct rule elementwise_rules[] = {
    {"Add Sub Mul Div And Or Equal Less Greater LessOrEqual GreaterOrEqual Mod", arithmetic, "fmod", 2, 2,
     ALL_INPUTS},
    {"Max Min", arithmetic, "", 1, ANY_COUNT, ALL_INPUTS},
    {"Neg Abs Not IsNaN", arithmetic, "", 1, 1, ALL_INPUTS},
    {"Where", arithmetic, "", 3, 3, ALL_INPUTS},
    {"Cast", cast, "to saturate round_mode", 1, 1, ALL_INPUTS},
    {"CastLike", cast, "saturate round_mode", 2, 2, ALL_INPUTS},
    {"Identity", identity, "", 1, 1, ALL_INPUTS},
    {"Sqrt Exp Expm1 Log Log1p Reciprocal Floor Ceil Round", floats_only, "", 1, 1, 0},
    {"Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh", floats_only, "", 1, 1, 0},
    {"Sigmoid Softplus Softsign HardSwish Mish ms.Gelu", floats_only, "", 1, 1, 0},
    {"LeakyRelu Elu Celu Selu HardSigmoid ThresholdedRelu Swish Gelu ms.QuickGelu", floats_only,
     "alpha beta gamma approximate", 1, 1, 0},
    {"ms.FastGelu ms.BiasGelu", floats_only, "", 1, 2, 0},
    {"Relu Erf Sign Shrink BitwiseNot", same_type, "bias lambd", 1, 1, 0},
    {"Pow PRelu Xor BitwiseAnd BitwiseOr BitwiseXor BitShift StringConcat", same_type, "direction", 2, 2, 0},
    {"Sum Mean", same_type, "", 1, ANY_COUNT, 0},
    {"IsInf", opaque, "detect_negative detect_positive", 1, 1, 0},
    {"RegexFullMatch", opaque, "pattern", 1, 1, 0},
    {"Clip", clip, "min max", 1, 3, 0},
    {"Dropout", dropout, "ratio seed", 1, 3, 0},
    {"QuantizeLinear DequantizeLinear ms.QuantizeLinear ms.DequantizeLinear", quantize,
     "axis block_size saturate output_dtype precision", 2, 3, 0},
    {"ms.QLinearSigmoid ms.QLinearLeakyRelu", with_parameters, "alpha", 2, 5, 0},
    {"ms.QLinearAdd ms.QLinearMul", quantized_pair, "", 2, 8, 0},
    {"DynamicQuantizeLinear ms.DynamicQuantizeMatMul", dynamic_quantization, "", 1, 5, 0},
    {"ms.DynamicQuantizeLSTM", dynamic_quantization,
     "activation_alpha activation_beta activations clip direction hidden_size input_forget", 1, 12, 0},
    {0},
};
