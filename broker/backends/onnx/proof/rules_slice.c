/* Operators that cut, join or extend tensors along an axis. */
#include "broker/backends/onnx/proof/assumptions.h"
#include "broker/backends/onnx/proof/rules.h"
#include "broker/config/config.h"
#include "shared/util/util.h"

/* Slice */

struct range {
    const struct term *start, *end;
    int64_t step;
};

/* Exporters write this or more for "to the end". */
static bool is_endless(const struct term *index)
{
    return term_is_constant(index) && index->key.number >= INT32_MAX;
}

/* Counts a negative index from the end, and clamps it to `least` and to the size less `margin`. */
static const struct term *clamp_index(struct analysis *analysis, const struct term *index,
                                      const struct term *size, int64_t least, int64_t margin)
{
    const struct term *most = term_plus(analysis, size, -margin), *lowest = term_constant(analysis, least);
    if (is_endless(index) || (term_is_constant(index) && index->key.number <= -INT32_MAX))
        return is_endless(index) ? most : lowest;
    const struct term *is_negative = term_less(analysis, index, term_constant(analysis, 0));
    index = term_add(analysis, index, term_multiply(analysis, is_negative, size));
    return term_min(analysis, term_max(analysis, index, lowest), most);
}

/* Returns its size, and leaves its first index in `range->start`. */
static const struct term *count_shared(struct analysis *analysis, struct range *range,
                                       const struct term *size)
{
    bool is_backward = range->step < 0;
    /* The runtime, unlike the specification, then goes on to the front. */
    if (is_backward && is_endless(range->end))
        return term_unknown(analysis, 0);
    const struct term *end = clamp_index(analysis, range->end, size, -is_backward, is_backward);
    const struct term *start = range->start = clamp_index(analysis, range->start, size, 0, is_backward);
    const struct term *span =
        is_backward ? term_subtract(analysis, start, end) : term_subtract(analysis, end, start);
    int64_t stride = is_backward ? -range->step : range->step;
    span = term_max(analysis, span, term_constant(analysis, 0));
    return term_divide(analysis, term_plus(analysis, span, stride - 1), term_constant(analysis, stride));
}

static struct dimension slice_axis(struct analysis *analysis, struct dimension dimension, struct range *range)
{
    const struct term *length = analysis->factors[LENGTH];
    bool is_from_front = term_is(range->start, 0) && range->step == 1;
    /* JAX ends a whole axis at a billion. */
    bool has_all_rows = dimension_is(analysis, &dimension, ROWS) && range->end->least >= MAX_BATCH_ROWS;
    if (is_from_front && (is_endless(range->end) || range->end == dimension.size || has_all_rows))
        return dimension;
    /* The start of a table, such as that of positions, is also the start of a longer part of it. */
    if (is_from_front && range->end == length && dimension_is_shared(&dimension) &&
        assume_at_most(analysis, length, dimension.size))
        return dimension_of(analysis, length);
    if (range->start->factors || range->end->factors)
        refuse_as_number(analysis, range->start->factors | range->end->factors);
    if (dimension.size == length && range->step > 0 && range->start->least >= 0 && range->end->least >= 0 &&
        !is_endless(range->end) && assume_at_most(analysis, range->end, length))
        return dimension_of(analysis, count_shared(analysis, range, range->end));
    if (!dimension_is_shared(&dimension))
        refuse_working_across(analysis, dimension.size->factors);
    return dimension_of(analysis, count_shared(analysis, range, dimension.size));
}

static void slice(struct analysis *analysis, struct node *node)
{
    const struct value *x = node->inputs[0], *starts = node_list(analysis, node, "starts", 1),
                       *ends = node_list(analysis, node, "ends", 2),
                       *axes = node_list(analysis, node, "axes", 3),
                       *steps = node_list(analysis, node, NULL, 4);
    NEED(analysis, starts && ends && starts->item_count == ends->item_count,
         "has starts and ends that do not match");
    if (axes)
        list_axes(analysis, axes, x->rank);
    struct value *result = value_moved(analysis, x);
    int64_t strides[IMUX_MAX_RANK], offset = 0;
    bool has_known_items = x->items;
    value_append_axes(analysis, result, x, 0, x->rank);
    for (int axis = 0; axis < x->rank; axis++)
        strides[axis] = value_item_stride(x, axis);
    for (size_t i = 0; i < starts->item_count; i++) {
        int axis = axis_within(analysis, axes ? list_constant(analysis, axes, i) : (int64_t)i, x->rank);
        struct range range = {starts->items[i], ends->items[i],
                              steps ? list_constant(analysis, steps, i) : 1};
        NEED(analysis, range.step != 0 && range.step > -INT32_MAX && range.step < INT32_MAX,
             "has a step that cannot be followed");
        result->dims[axis] = slice_axis(analysis, x->dims[axis], &range);
        has_known_items &= term_is_constant(range.start) && term_is_constant(result->dims[axis].size);
        offset += has_known_items ? range.start->key.number * strides[axis] : 0;
        strides[axis] *= range.step;
    }
    if (has_known_items)
        value_pick_items(analysis, result, x, offset, strides);
    else if (value_item_factors(x))
        refuse_as_number(analysis, value_item_factors(x));
    node->outputs[0] = result;
}

/* Concat */

static bool concatenate_items(struct analysis *analysis, const struct node *node, struct value *result,
                              int axis)
{
    if (!value_allocate_items(analysis, result) || result->item_count == 0)
        return false;
    size_t width = (size_t)(value_item_stride(result, axis) * result->dims[axis].size->key.number), done = 0;
    size_t lines = result->item_count / width;
    for (size_t i = 0; i < node->input_count; i++) {
        const struct value *part = value_with_items(analysis, node->inputs[i]);
        NEED(analysis, part && done + part->item_count / lines <= width,
             "joins lists that cannot be followed");
        size_t own = part->item_count / lines;
        for (size_t line = 0; line < lines; line++)
            memcpy(&result->items[line * width + done], &part->items[line * own], own * sizeof *part->items);
        done += own;
    }
    NEED(analysis, done == width, "joins lists that do not match");
    return true;
}

/* The indices of a GatherND, if one of them numbers the rows. */
static bool has_columns(const struct node *node, int axis)
{
    bool numbers_rows = false;
    for (size_t i = 0; i < node->input_count; i++) {
        if (!term_is(node->inputs[i]->dims[axis].size, 1))
            return false;
        numbers_rows |= node->inputs[i]->row_stride != NULL;
    }
    return numbers_rows && axis == node->inputs[0]->rank - 1;
}

static void join_dimensions(struct analysis *analysis, struct value *result, const struct value *part,
                            int along)
{
    need_rank(analysis, part, result->rank, result->rank);
    need_shared_axis(analysis, result, along);
    need_shared_axis(analysis, part, along);
    for (int axis = 0; axis < result->rank; axis++)
        result->dims[axis] =
            axis == along
                ? dimension_of(analysis, term_add(analysis, result->dims[axis].size, part->dims[axis].size))
                : dimension_match(analysis, result->dims[axis], part->dims[axis]);
}

static void concat(struct analysis *analysis, struct node *node)
{
    if (node->input_count == 1) {
        node->outputs[0] = node->inputs[0];
        return;
    }
    struct value *result = value_like(analysis, node->inputs[0]);
    int axis = node_axis(analysis, node, INT64_MAX, result->rank);
    for (size_t i = 0; i < node->input_count; i++) {
        result->type = result->type ? result->type : node->inputs[i]->type;
        if (i > 0)
            join_dimensions(analysis, result, node->inputs[i], axis);
    }
    if (has_columns(node, axis))
        result->columns = node->inputs;
    else if (!concatenate_items(analysis, node, result, axis))
        for (size_t i = 0; i < node->input_count; i++)
            need_ordinary(analysis, node->inputs[i]);
    node->outputs[0] = result;
}

/* The output's scale and zero point come first, and each part has its own after it. */
static void quantized_concat(struct analysis *analysis, struct node *node)
{
    struct value *result = value_like(analysis, node->inputs[2]);
    for (size_t i = 0; i < node->input_count; i++) {
        if (i % 3 != 2)
            need_shared(analysis, node->inputs[i]);
        else if (i > 2)
            join_dimensions(analysis, result, node->inputs[i],
                            node_axis(analysis, node, INT64_MAX, result->rank));
    }
    node->outputs[0] = result;
}

/* Split and Pad */

static void split(struct analysis *analysis, struct node *node)
{
    const struct value *x = node->inputs[0], *sizes = node_list(analysis, node, "split", 1);
    int axis = node_axis(analysis, node, 0, x->rank);
    int64_t count = (int64_t)node->output_count, strides[IMUX_MAX_RANK];
    need_shared_axis(analysis, x, axis);
    NEED(analysis,
         count > 0 &&
             (sizes ? (int64_t)sizes->item_count : node_integer(node, "num_outputs", count)) == count,
         "has another number of parts than of outputs");
    /* From opset 18 the last part may be smaller. */
    const struct term *left = x->dims[axis].size,
                      *even = term_divide(analysis, term_plus(analysis, left, count - 1),
                                          term_constant(analysis, count));
    for (int i = 0; i < x->rank; i++)
        strides[i] = value_item_stride(x, i);
    for (size_t i = 0; i < node->output_count; i++) {
        const struct term *size = sizes ? sizes->items[i] : i + 1 < node->output_count ? even : left;
        const struct term *start = term_subtract(analysis, x->dims[axis].size, left);
        struct value *part = value_moved(analysis, x);
        value_append_axes(analysis, part, x, 0, x->rank);
        part->dims[axis] = dimension_of(analysis, size);
        if (term_is_constant(start) && (uint64_t)start->key.number <= MAX_ITEMS)
            value_pick_items(analysis, part, x, start->key.number * strides[axis], strides);
        else
            need_ordinary(analysis, x);
        left = term_subtract(analysis, left, size);
        node->outputs[i] = part;
    }
}

/* Beyond these limits the runtime reads other rows. */
static void need_pads_within(struct analysis *analysis, const struct term *size, const struct term *before,
                             const struct term *after)
{
    NEED(analysis,
         assume_at_most(analysis, term_constant(analysis, 0), term_min(analysis, before, after)) &&
             assume(analysis, term_less(analysis, term_max(analysis, before, after), size)),
         "may pad by more than it has to copy from");
}

static void pad(struct analysis *analysis, struct node *node)
{
    const struct value *x = node->inputs[0], *pads = node_list(analysis, node, "pads", 1),
                       *axes = node_list(analysis, node, NULL, 3);
    size_t count = axes ? axes->item_count : (size_t)x->rank;
    struct value *result = value_like(analysis, x);
    need_shared(analysis, node_input(node, 2));
    NEED(analysis, pads && pads->item_count == 2 * count, "has pads that do not match its axes");
    if (axes)
        list_axes(analysis, axes, x->rank);
    for (size_t i = 0; i < count; i++) {
        int axis = axis_within(analysis, axes ? list_constant(analysis, axes, i) : (int64_t)i, x->rank);
        if (term_is(pads->items[i], 0) && term_is(pads->items[count + i], 0))
            continue;
        need_shared_axis(analysis, x, axis);
        if (node_text_is(node, "mode", "reflect") || node_text_is(node, "mode", "wrap"))
            need_pads_within(analysis, x->dims[axis].size, pads->items[i], pads->items[count + i]);
        const struct term *added = term_add(analysis, pads->items[i], pads->items[count + i]);
        result->dims[axis] = dimension_of(analysis, term_add(analysis, x->dims[axis].size, added));
    }
    node->outputs[0] = result;
}

const struct rule slice_rules[] = {
    {"Slice", slice, "starts ends axes", 1, 5, INPUT(0) | INPUT(1) | INPUT(2)},
    {"Concat", concat, "axis", 1, ANY_COUNT, ALL_INPUTS},
    {"ms.QLinearConcat", quantized_concat, "axis", 5, ANY_COUNT, 0},
    {"Split", split, "axis split num_outputs", 1, 2, INPUT(0)},
    {"Pad", pad, "mode pads value", 1, 4, 0},
    {0},
};
