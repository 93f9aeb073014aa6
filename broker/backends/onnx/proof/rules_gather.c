/* Operators that read or write a tensor at indices. */
#include "broker/backends/onnx/proof/assumptions.h"
#include "broker/backends/onnx/proof/rules.h"
#include "shared/util/util.h"

/* Constant indices from the start of the padded length reach a member's own elements, if it has that many. */
static bool is_fixed_position(struct analysis *analysis, const struct dimension *dimension,
                              const struct value *indices)
{
    if (!dimension_is(analysis, dimension, LENGTH) || !indices->items)
        return false;
    for (size_t i = 0; i < indices->item_count; i++)
        if (indices->items[i]->least < 0 ||
            !assume(analysis, term_less(analysis, indices->items[i], dimension->size)))
            return false;
    return true;
}

/* Whether each index stays within the row that it numbers. */
static bool picks_own_row(struct analysis *analysis, const struct dimension *dimension,
                          const struct value *indices)
{
    const struct term *row_size = term_cancel(analysis, dimension->size, analysis->factors[ROWS]);
    return indices->row_stride && row_size == indices->row_stride && term_is(dimension->outer[ROWS], 1) &&
           (!row_size->factors || row_size == indices->bound) &&
           assume_at_most(analysis, indices->bound, row_size);
}

/*
 * Checks what indexes one axis. `picked` has the shape of the indices, and where those are the positions
 * themselves, it gets the axis' mask levels.
 */
static void index_axis(struct analysis *analysis, const struct dimension *dimension,
                       const struct value *indices, struct value *picked)
{
    if (dimension->outer[ROWS] && !picks_own_row(analysis, dimension, indices))
        refuse_working_across(analysis, dimension->size->factors);
    if (!dimension->outer[ROWS])
        need_ordinary(analysis, indices);
    if (!dimension->outer[LENGTH] || is_fixed_position(analysis, dimension, indices))
        return;
    for (int axis = 0; axis < MIN(picked->rank, indices->rank); axis++) {
        if (indices->dims[axis].is_position &&
            (dimension_is(analysis, dimension, LENGTH) || indices->row_stride == analysis->factors[LENGTH])) {
            picked->dims[axis].levels = dimension->levels;
            return;
        }
    }
    refuse_working_across(analysis, 1U << LENGTH);
}

static void append_plain(struct analysis *analysis, struct value *result, const struct value *source,
                         int from, int to)
{
    for (int axis = from; axis < to; axis++)
        value_append(analysis, result, dimension_plain(source->dims[axis]));
}

static bool gather_items(struct analysis *analysis, const struct value *data, const struct value *indices,
                         struct value *result)
{
    if (!data->items || data->rank != 1 || !indices->items)
        return false;
    for (size_t i = 0; i < indices->item_count; i++)
        if (!term_is_constant(indices->items[i]))
            return false;
    value_allocate_items(analysis, result);
    for (size_t i = 0; i < result->item_count; i++)
        result->items[i] =
            data->items[axis_within(analysis, indices->items[i]->key.number, (int)data->item_count)];
    return true;
}

static void gather(struct analysis *analysis, struct node *node)
{
    const struct value *data = node->inputs[0], *indices = node->inputs[1];
    int axis = node_axis(analysis, node, 0, data->rank);
    struct value *picked = value_like(analysis, indices), *result = value_new(analysis);
    index_axis(analysis, &data->dims[axis], indices, picked);
    append_plain(analysis, result, data, 0, axis);
    value_append_axes(analysis, result, picked, 0, picked->rank);
    append_plain(analysis, result, data, axis + 1, data->rank);
    result->type = data->type;
    if (!gather_items(analysis, data, indices, result))
        need_ordinary(analysis, data);
    node->outputs[0] = result;
}

static void gather_nd(struct analysis *analysis, struct node *node)
{
    const struct value *data = node->inputs[0], *indices = node->inputs[1];
    int64_t paired = node_integer(node, "batch_dims", 0);
    const struct term *depth = indices->rank > 0 ? indices->dims[indices->rank - 1].size : NULL;
    NEED(analysis,
         depth && term_is_constant(depth) && paired >= 0 && paired < indices->rank && depth->least > 0 &&
             depth->least <= data->rank - paired,
         "has indices that cannot be followed");
    struct value *result = value_new(analysis);
    append_plain(analysis, result, indices, 0, indices->rank - 1);
    for (int axis = 0; axis < paired; axis++)
        need_equal(analysis, data->dims[axis], indices->dims[axis]);
    for (int column = 0; column < depth->least; column++) {
        const struct value *own = indices->columns ? indices->columns[column] : indices;
        if (!indices->columns && depth->least > 1)
            need_shared_axis(analysis, data, (int)paired + column);
        index_axis(analysis, &data->dims[paired + column], own, result);
    }
    append_plain(analysis, result, data, (int)(paired + depth->least), data->rank);
    result->type = data->type;
    node->outputs[0] = result;
}

/* Off the axis, an index's own place is the one that it reads or writes. */
static void match_other_axes(struct analysis *analysis, const struct value *data, const struct value *indices,
                             int along)
{
    need_rank(analysis, indices, data->rank, data->rank);
    need_shared_axis(analysis, data, along);
    for (int axis = 0; axis < data->rank; axis++)
        if (axis != along && (data->dims[axis].size->factors || indices->dims[axis].size->factors))
            dimension_match(analysis, data->dims[axis], indices->dims[axis]);
}

static void gather_elements(struct analysis *analysis, struct node *node)
{
    match_other_axes(analysis, node->inputs[0], node->inputs[1],
                     node_axis(analysis, node, 0, node->inputs[0]->rank));
    node->outputs[0] = value_like(analysis, node->inputs[1]);
}

static void scatter_elements(struct analysis *analysis, struct node *node)
{
    int axis = node_axis(analysis, node, 0, node->inputs[0]->rank);
    match_other_axes(analysis, node->inputs[0], node->inputs[1], axis);
    match_other_axes(analysis, node->inputs[1], node->inputs[2], axis);
    need_shared_axis(analysis, node->inputs[2], axis);
    node->outputs[0] = value_like(analysis, node->inputs[0]);
}

/* The same places are written in every row. */
static void scatter_nd(struct analysis *analysis, struct node *node)
{
    const struct value *data = node->inputs[0], *indices = node->inputs[1], *updates = node->inputs[2];
    int kept = updates->rank - (indices->rank - 1);
    need_shared(analysis, indices);
    NEED(analysis, indices->rank > 0 && kept >= 0 && kept < data->rank,
         "has updates that do not match its indices");
    need_shared_axes(analysis, data, 0, data->rank - kept);
    need_shared_axes(analysis, updates, 0, updates->rank - kept);
    for (int back = 1; back <= kept; back++)
        dimension_match(analysis, data->dims[data->rank - back], updates->dims[updates->rank - back]);
    node->outputs[0] = value_like(analysis, data);
}

static void one_hot(struct analysis *analysis, struct node *node)
{
    const struct value *indices = node->inputs[0], *depth = node_list(analysis, node, NULL, 1);
    int axis = node_axis(analysis, node, -1, indices->rank + 1);
    struct value *result = value_new(analysis);
    need_shared_inputs(analysis, node, 1);
    NEED(analysis, depth->item_count == 1, "has more than one depth");
    append_plain(analysis, result, indices, 0, axis);
    value_append(analysis, result,
                 term_is_constant(depth->items[0]) ? dimension_of(analysis, depth->items[0])
                                                   : dimension_unknown(analysis));
    append_plain(analysis, result, indices, axis, indices->rank);
    node->outputs[0] = result;
}

const struct rule gather_rules[] = {
    {"Gather", gather, "axis", 2, 2, ALL_INPUTS},
    {"GatherND", gather_nd, "batch_dims", 2, 2, INPUT(1)},
    {"GatherElements", gather_elements, "axis", 2, 2, 0},
    {"Scatter ScatterElements", scatter_elements, "axis reduction", 3, 3, 0},
    {"ScatterND", scatter_nd, "reduction", 3, 3, 0},
    {"OneHot", one_hot, "axis", 3, 3, 0},
    {0},
};
