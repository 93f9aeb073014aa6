/* Operators that combine the elements along some axes. */
#include "broker/backends/onnx/proof/mask_levels.h"
#include "broker/backends/onnx/proof/rules.h"

static struct value *drop_axes(struct analysis *analysis, const struct node *node, unsigned axes)
{
    const struct value *x = node->inputs[0];
    struct value *result = value_new(analysis);
    for (int axis = 0; axis < x->rank; axis++) {
        if (!(axes & 1U << axis))
            value_append(analysis, result, dimension_plain(x->dims[axis]));
        else if (node_integer(node, "keepdims", 1) == 1)
            value_append(analysis, result, dimension_fixed(analysis, 1));
    }
    return result;
}

/* tf2onnx finds the size to flatten to like this. */
static bool multiply_items(struct analysis *analysis, const struct node *node, struct value *result)
{
    const struct value *x = node->inputs[0];
    if (!node_is(node, "ReduceProd") || !x->items || !type_is_followed(x->type) ||
        !term_is(value_product(analysis, result, 0, result->rank), 1) ||
        !value_allocate_items(analysis, result))
        return false;
    result->items[0] = term_constant(analysis, 1);
    for (size_t i = 0; i < x->item_count; i++)
        result->items[0] = term_multiply(analysis, result->items[0], x->items[i]);
    return true;
}

static void reduce(struct analysis *analysis, struct node *node)
{
    const struct value *x = node->inputs[0], *list = node_list(analysis, node, "axes", 1);
    unsigned axes = list ? list_axes(analysis, list, x->rank) : 0;
    if (!axes && node_integer(node, "noop_with_empty_axes", 0) != 1)
        axes = (1U << x->rank) - 1;
    struct value *result = drop_axes(analysis, node, axes);
    result->type = x->type;
    for (int axis = 0; axis < x->rank; axis++) {
        const struct dimension *dimension = &x->dims[axis];
        if (!(axes & 1U << axis))
            continue;
        if (!node_is(node, "ReduceSum"))
            need_shared_axis(analysis, x, axis);
        need_summable(analysis, dimension);
        result->counts_mask =
            axes == 1U << axis && dimension->levels.masked == 0 && dimension->levels.kept == 1;
    }
    if (!multiply_items(analysis, node, result))
        need_ordinary(analysis, x);
    node->outputs[0] = result;
}

static void arg_extreme(struct analysis *analysis, struct node *node)
{
    int axis = node_axis(analysis, node, 0, node->inputs[0]->rank);
    struct value *result = drop_axes(analysis, node, 1U << axis);
    need_shared_axis(analysis, node->inputs[0], axis);
    result->type = IMUX_INT64;
    result->bound = node->inputs[0]->dims[axis].size;
    node->outputs[0] = result;
}

static void top_k(struct analysis *analysis, struct node *node)
{
    const struct value *x = node->inputs[0], *k = node_list(analysis, node, NULL, 1);
    int axis = node_axis(analysis, node, -1, x->rank);
    struct value *result = value_like(analysis, x);
    need_shared_axis(analysis, x, axis);
    NEED(analysis, !k || k->item_count == 1, "has more than one k");
    result->dims[axis] =
        dimension_of(analysis, k ? k->items[0] : term_constant(analysis, node_integer(node, "k", 0)));
    node->outputs[0] = node->outputs[1] = result;
}

/* Padding comes last, so it changes nothing that is accumulated from the front. */
static void accumulate(struct analysis *analysis, struct node *node)
{
    const struct value *x = node->inputs[0];
    int axis = axis_within(analysis, list_constant(analysis, node_list(analysis, node, NULL, 1), 0), x->rank);
    if (!dimension_is(analysis, &x->dims[axis], LENGTH) || node_integer(node, "reverse", 0))
        need_shared_axis(analysis, x, axis);
    struct value *result = value_like(analysis, x);
    result->type = x->type;
    node->outputs[0] = result;
}

static void triangle(struct analysis *analysis, struct node *node)
{
    const struct value *x = node->inputs[0];
    need_rank(analysis, x, 2, IMUX_MAX_RANK);
    need_shared_inputs(analysis, node, 1);
    for (int axis = x->rank - 2; axis < x->rank; axis++)
        if (!dimension_is(analysis, &x->dims[axis], LENGTH))
            need_shared_axis(analysis, x, axis);
    analysis->relates_positions = true;
    node->outputs[0] = value_like(analysis, x);
}

const struct rule reduction_rules[] = {
    {"ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp "
     "ReduceSumSquare",
     reduce, "axes keepdims noop_with_empty_axes", 1, 2, INPUT(0)},
    {"ArgMax ArgMin", arg_extreme, "axis keepdims select_last_index", 1, 1, 0},
    {"TopK", top_k, "axis k largest sorted", 1, 2, 0},
    {"CumSum CumProd", accumulate, "exclusive reverse", 2, 2, 0},
    {"Trilu", triangle, "upper", 1, 2, 0},
    {0},
};
