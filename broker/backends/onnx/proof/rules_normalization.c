/* Operators that scale each element by a statistic of some axes. */
#include "broker/backends/onnx/proof/mask_levels.h"
#include "broker/backends/onnx/proof/rules.h"

enum { FIRST_OPSET_WITH_SOFTMAX_AXIS = 13 };

static struct value *floats_like(struct analysis *analysis, const struct value *x)
{
    struct value *result = value_like(analysis, x);
    result->type = IMUX_FLOAT32;
    return result;
}

/* Older opsets work on all axes from the one that is named. */
static void softmax(struct analysis *analysis, struct node *node)
{
    const struct value *x = node->inputs[0];
    bool is_old = node_integer(node, "opset", analysis->opset) < FIRST_OPSET_WITH_SOFTMAX_AXIS;
    int axis = node_axis(analysis, node, is_old && !node_is(node, "QLinearSoftmax") ? 1 : -1, x->rank),
        end = is_old ? x->rank : axis + 1;
    struct value *result = floats_like(analysis, x);
    need_shared_inputs(analysis, node, 1);
    if (node_is(node, "Softmax") && end == axis + 1 && dimension_is(analysis, &x->dims[axis], LENGTH)) {
        NEED(analysis, mask_levels_hide_scores(x, axis),
             "works across the padded length where the mask does not reach");
        result->dims[axis].levels.masked = 0;
    } else {
        need_shared_axes(analysis, x, axis, end);
    }
    node->outputs[0] = result;
}

static void lp_normalization(struct analysis *analysis, struct node *node)
{
    need_shared_axis(analysis, node->inputs[0], node_axis(analysis, node, -1, node->inputs[0]->rank));
    node->outputs[0] = floats_like(analysis, node->inputs[0]);
}

/* The runtime broadcasts the scale and the bias, so one of a fixed size could reach the rows. */
static void layer_normalization(struct analysis *analysis, struct node *node)
{
    const struct value *x = node->inputs[0];
    int axis = node_axis(analysis, node, -1, x->rank);
    struct value *statistic = floats_like(analysis, x);
    need_shared_axes(analysis, x, axis, x->rank);
    need_shared_inputs(analysis, node, 1);
    for (size_t i = 1; i < node->input_count; i++)
        if (node->inputs[i] && node->inputs[i]->rank > x->rank - axis)
            value_broadcast(analysis, x, node->inputs[i]);
    for (; axis < x->rank; axis++)
        statistic->dims[axis] = dimension_fixed(analysis, 1);
    node->outputs[0] = floats_like(analysis, x);
    node->outputs[1] = node->outputs[2] = statistic;
}

static void skip_layer_normalization(struct analysis *analysis, struct node *node)
{
    const struct value *x = node->inputs[0];
    need_rank(analysis, x, 2, 3);
    need_shared_axis(analysis, x, x->rank - 1);
    need_shared_inputs(analysis, node, 2);
    const struct value *sum = value_broadcast(analysis, x, node->inputs[1]);
    NEED(analysis, sum->rank == x->rank, "has a skip of a higher rank than its input");
    for (int axis = 0; axis < x->rank; axis++)
        dimension_match(analysis, sum->dims[axis], x->dims[axis]);
    node->outputs[0] = node->outputs[3] = floats_like(analysis, x);
}

static void per_sample(struct analysis *analysis, struct node *node)
{
    need_shared_axes(analysis, node->inputs[0], 1, node->inputs[0]->rank);
    need_shared_inputs(analysis, node, 1);
    node->outputs[0] = floats_like(analysis, node->inputs[0]);
}

/* Before opset 14, it is the further outputs that turn training on. */
static void batch_normalization(struct analysis *analysis, struct node *node)
{
    if (node->output_count > 1 || node_integer(node, "training_mode", 0))
        analysis_end(analysis, REMEDY_SEPARATE_ROWS, "is in training mode, where it works across rows");
    per_sample(analysis, node);
}

static void mean_variance_normalization(struct analysis *analysis, struct node *node)
{
    const struct value *x = node->inputs[0], *list = node_list(analysis, node, "axes", 1);
    unsigned axes = list && list->item_count ? list_axes(analysis, list, x->rank) : ~0U;
    for (int axis = 0; axis < x->rank; axis++)
        if (axes & 1U << axis)
            need_shared_axis(analysis, x, axis);
    node->outputs[0] = floats_like(analysis, x);
}

const struct rule normalization_rules[] = {
    {"Softmax LogSoftmax Hardmax", softmax, "axis", 1, 1, 0},
    {"ms.QLinearSoftmax", softmax, "axis opset", 2, 5, 0},
    {"LpNormalization", lp_normalization, "axis p", 1, 1, 0},
    {"LayerNormalization RMSNormalization SimplifiedLayerNormalization", layer_normalization,
     "axis epsilon stash_type", 2, 3, 0},
    {"ms.SkipLayerNormalization ms.SkipSimplifiedLayerNormalization", skip_layer_normalization, "epsilon", 3,
     5, 0},
    {"BatchNormalization", batch_normalization, "epsilon momentum spatial training_mode", 5, 5, 0},
    {"InstanceNormalization GroupNormalization", per_sample, "epsilon num_groups stash_type", 3, 3, 0},
    {"LRN", per_sample, "alpha beta bias size", 1, 1, 0},
    {"MeanVarianceNormalization", mean_variance_normalization, "axes", 1, 1, 0},
    {0},
};
