/* Operators on images and signals, each of which is one place on the first axis. */
#include "broker/backends/onnx/proof/rules.h"

#define WINDOW "auto_pad dilations kernel_shape pads strides "

/* The first axis of a result whose samples are those of `x`, which has at least this rank. */
static struct value *start_samples(struct analysis *analysis, const struct value *x, int least_rank)
{
    struct value *result = value_new(analysis);
    need_rank(analysis, x, least_rank, IMUX_MAX_RANK);
    need_shared_axes(analysis, x, 1, x->rank);
    value_append(analysis, result, dimension_plain(x->dims[0]));
    return result;
}

static int64_t window_integer(struct analysis *analysis, const struct node *node, const char *name, int index,
                              int64_t otherwise)
{
    int64_t number = node_integer_at(node, name, (size_t)index, otherwise);
    NEED(analysis, number >= 0 && number < INT16_MAX * 1024, "has %s that cannot be followed", name);
    return number;
}

/* How many places a window of this size takes along one of `count` spatial axes. */
static struct dimension slide(struct analysis *analysis, const struct node *node, const struct term *size,
                              const struct term *kernel, int index, int count)
{
    int64_t stride = window_integer(analysis, node, "strides", index, 1),
            dilation = window_integer(analysis, node, "dilations", index, 1);
    int64_t pads = window_integer(analysis, node, "pads", index, 0) +
                   window_integer(analysis, node, "pads", count + index, 0);
    bool is_same =
        node_text_is(node, "auto_pad", "SAME_UPPER") || node_text_is(node, "auto_pad", "SAME_LOWER");
    /* The runtime's releases disagree about these sizes. */
    if ((node_integer(node, "ceil_mode", 0) && stride > 1) || (is_same && dilation > 1))
        return dimension_unknown(analysis);
    const struct term *reach =
        term_multiply(analysis, term_plus(analysis, kernel, -1), term_constant(analysis, dilation));
    const struct term *room = term_plus(analysis, size, -1);
    if (!is_same)
        room = term_subtract(
            analysis, term_plus(analysis, room, node_text_is(node, "auto_pad", "VALID") ? 0 : pads), reach);
    return dimension_of(analysis,
                        term_plus(analysis, term_divide(analysis, room, term_constant(analysis, stride)), 1));
}

static void convolution(struct analysis *analysis, struct node *node)
{
    const struct value *x = node->inputs[0], *weights = node->inputs[node_is(node, "QLinearConv") ? 3 : 1];
    NEED(analysis, weights, "lacks its weights");
    const struct value *addend = node_is(node, "FusedConv") ? node_input(node, 3) : NULL;
    struct value *result = start_samples(analysis, x, 3);
    for (size_t i = 1; i < node->input_count; i++)
        if (!addend || i != 3)
            need_shared(analysis, node->inputs[i]);
    need_rank(analysis, weights, x->rank, x->rank);
    value_append(analysis, result, weights->dims[0]);
    for (int axis = 2; axis < x->rank; axis++)
        value_append(
            analysis, result,
            slide(analysis, node, x->dims[axis].size, weights->dims[axis].size, axis - 2, x->rank - 2));
    if (addend)
        dimension_match(analysis, x->dims[0], start_samples(analysis, addend, 3)->dims[0]);
    node->outputs[0] = result;
}

static struct dimension spread(struct analysis *analysis, const struct node *node, const struct term *size,
                               const struct term *kernel, int index, int count)
{
    if (node_attribute(node, "output_shape") ||
        (node_attribute(node, "auto_pad") && !node_text_is(node, "auto_pad", "NOTSET")))
        return dimension_unknown(analysis);
    const struct term *stride = term_constant(analysis, window_integer(analysis, node, "strides", index, 1));
    const struct term *dilation =
        term_constant(analysis, window_integer(analysis, node, "dilations", index, 1));
    int64_t rest = 1 + window_integer(analysis, node, "output_padding", index, 0) -
                   window_integer(analysis, node, "pads", index, 0) -
                   window_integer(analysis, node, "pads", count + index, 0);
    const struct term *reach = term_multiply(analysis, term_plus(analysis, kernel, -1), dilation);
    return dimension_of(analysis,
                        term_add(analysis, term_multiply(analysis, term_plus(analysis, size, -1), stride),
                                 term_plus(analysis, reach, rest)));
}

static void transposed_convolution(struct analysis *analysis, struct node *node)
{
    const struct value *x = node->inputs[0], *weights = node->inputs[1];
    struct value *result = start_samples(analysis, x, 3);
    need_shared_inputs(analysis, node, 1);
    need_rank(analysis, weights, x->rank, x->rank);
    const struct term *groups = term_constant(analysis, node_integer(node, "group", 1));
    value_append(analysis, result,
                 dimension_of(analysis, term_multiply(analysis, weights->dims[1].size, groups)));
    for (int axis = 2; axis < x->rank; axis++)
        value_append(
            analysis, result,
            spread(analysis, node, x->dims[axis].size, weights->dims[axis].size, axis - 2, x->rank - 2));
    node->outputs[0] = result;
}

/* MaxPool's second output has no rule, since its indices count from the start of the whole batch. */
static void pool(struct analysis *analysis, struct node *node)
{
    const struct value *x = node->inputs[0];
    struct value *result = start_samples(analysis, x, 3);
    need_shared_inputs(analysis, node, 1);
    NEED(analysis, !node_integer(node, "channels_last", 0), "has its channels last");
    value_append(analysis, result, x->dims[1]);
    for (int axis = 2; axis < x->rank; axis++) {
        const struct term *kernel =
            term_constant(analysis, window_integer(analysis, node, "kernel_shape", axis - 2, 1));
        value_append(analysis, result,
                     strstr(node->proto->op_type, "Global")
                         ? dimension_fixed(analysis, 1)
                         : slide(analysis, node, x->dims[axis].size, kernel, axis - 2, x->rank - 2));
    }
    node->outputs[0] = result;
}

/* Resize */

/* NULL if it has an empty tensor in their place, as opset 11 needs. */
static const struct value *resize_list(struct analysis *analysis, const struct node *node, size_t input)
{
    const struct value *list = node_list(analysis, node, NULL, input);
    return list && list->item_count > 0 ? list : NULL;
}

/* Along an axis that it interpolates, even a weight of 0 would let a neighbour's NaN through. */
static void need_untouched_rows(struct analysis *analysis, const struct node *node)
{
    const struct value *x = node->inputs[0];
    bool is_nearest = !node_attribute(node, "mode") || node_text_is(node, "mode", "nearest");
    need_shared_axes(analysis, x, is_nearest || x->rank > 3, x->rank);
    NEED(analysis,
         !node_text_is(node, "coordinate_transformation_mode", "tf_crop_and_resize") &&
             !node_text_is(node, "coordinate_transformation_mode", "tf_half_pixel_for_nn") &&
             (!node_attribute(node, "keep_aspect_ratio_policy") ||
              node_text_is(node, "keep_aspect_ratio_policy", "stretch")),
         "may shift or scale every axis");
}

static struct dimension resize_axis(struct analysis *analysis, struct dimension dimension,
                                    const struct term *item, bool is_size)
{
    if (is_size ? item == dimension.size : term_is(item, 1))
        return dimension;
    if (!dimension_is_shared(&dimension) || item->factors)
        refuse_working_across(analysis, dimension.size->factors | item->factors);
    if (!is_size && !term_is_constant(item))
        return dimension_unknown(analysis);
    return dimension_of(analysis, is_size ? item : term_multiply(analysis, dimension.size, item));
}

static const struct value *scales_attribute(struct analysis *analysis, const Onnx__Attribute *scales)
{
    int64_t count = (int64_t)scales->n_reals;
    return constant_read(analysis, &(Onnx__Tensor){.n_dims = 1,
                                                   .dims = &count,
                                                   .data_type = IMUX_FLOAT32,
                                                   .n_float_data = scales->n_reals,
                                                   .float_data = scales->reals});
}

static void resize(struct analysis *analysis, struct node *node)
{
    const Onnx__Attribute *fixed = node_attribute(node, "scales");
    const struct value *x = node->inputs[0], *axes = node_list(analysis, node, "axes", 4),
                       *sizes = resize_list(analysis, node, 3);
    const struct value *scales =
        fixed ? scales_attribute(analysis, fixed) : resize_list(analysis, node, analysis->opset < 11 ? 1 : 2);
    const struct value *list = sizes ? sizes : scales;
    struct value *result = value_like(analysis, x);
    need_shared_inputs(analysis, node, 1);
    need_untouched_rows(analysis, node);
    NEED(analysis, !sizes != !scales && list->item_count == (axes ? axes->item_count : (size_t)x->rank),
         "has sizes or scales that do not match its axes");
    for (size_t i = 0; i < list->item_count; i++) {
        int axis = axis_within(analysis, axes ? list_constant(analysis, axes, i) : (int64_t)i, x->rank);
        result->dims[axis] = resize_axis(analysis, result->dims[axis], list->items[i], sizes);
    }
    node->outputs[0] = result;
}

/* Others */

static void move_blocks(struct analysis *analysis, struct node *node)
{
    const struct value *x = node->inputs[0];
    const struct term *side = term_constant(analysis, node_integer(node, "blocksize", 1));
    bool is_to_space = node_is(node, "DepthToSpace");
    struct value *result = start_samples(analysis, x, 4);
    for (int axis = 1; axis < x->rank; axis++) {
        const struct term *by = axis == 1 ? term_multiply(analysis, side, side) : side;
        value_append(analysis, result,
                     dimension_of(analysis, (is_to_space == (axis > 1) ? term_multiply : term_divide)(
                                                analysis, x->dims[axis].size, by)));
    }
    node->outputs[0] = result;
}

static void grid_sample(struct analysis *analysis, struct node *node)
{
    const struct value *x = node->inputs[0], *grid = node->inputs[1];
    struct value *result = start_samples(analysis, x, 3);
    dimension_match(analysis, x->dims[0], start_samples(analysis, grid, 3)->dims[0]);
    value_append(analysis, result, x->dims[1]);
    value_append_axes(analysis, result, grid, 1, grid->rank - 1);
    node->outputs[0] = result;
}

static void short_time_fourier(struct analysis *analysis, struct node *node)
{
    const struct value *signal = node->inputs[0];
    struct value *result = start_samples(analysis, signal, 2);
    /* For a complex signal, the runtime reads other rows. */
    if (signal->rank > 2)
        need_equal(analysis, signal->dims[signal->rank - 1], dimension_fixed(analysis, 1));
    need_shared_inputs(analysis, node, 1);
    value_append(analysis, result, dimension_unknown(analysis));
    value_append(analysis, result, dimension_unknown(analysis));
    value_append(analysis, result, dimension_fixed(analysis, 2));
    node->outputs[0] = result;
}

const struct rule spatial_rules[] = {
    {"Conv", convolution, WINDOW "group", 2, 3, 0},
    {"ConvInteger", convolution, WINDOW "group", 2, 4, 0},
    {"QLinearConv", convolution, WINDOW "group", 8, 9, 0},
    {"ms.FusedConv", convolution, WINDOW "group activation activation_params", 2, 4, 0},
    {"ConvTranspose", transposed_convolution, WINDOW "group output_padding output_shape", 2, 3, 0},
    {"MaxPool AveragePool LpPool", pool, WINDOW "ceil_mode count_include_pad storage_order p", 1, 1, 0},
    {"GlobalMaxPool GlobalAveragePool GlobalLpPool", pool, "p", 1, 1, 0},
    {"ms.QLinearAveragePool ms.QLinearGlobalAveragePool", pool,
     WINDOW "ceil_mode count_include_pad channels_last", 2, 5, 0},
    {"Resize", resize,
     "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value "
     "keep_aspect_ratio_policy mode nearest_mode",
     1, 4, INPUT(3)},
    {"Upsample", resize, "mode scales", 1, 2, 0},
    {"DepthToSpace SpaceToDepth", move_blocks, "blocksize mode", 1, 1, 0},
    {"GridSample", grid_sample, "align_corners mode padding_mode", 2, 2, 0},
    {"STFT", short_time_fourier, "onesided", 2, 4, 0},
    {0},
};
