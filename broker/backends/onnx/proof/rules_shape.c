/* Operators that rearrange or repeat a whole tensor. */
#include "broker/backends/onnx/proof/assumptions.h"
#include "broker/backends/onnx/proof/rules.h"

/* The same items in the same order. */
static void keep_items(struct analysis *analysis, struct value *result, const struct value *source)
{
    if (source->items && value_allocate_items(analysis, result)) {
        NEED(analysis, result->item_count == source->item_count, "changes the number of elements");
        result->items = source->items;
    } else if (value_item_factors(source)) {
        refuse_as_number(analysis, value_item_factors(source));
    }
}

/* Reshaping */

/* A factor stays intact only if as many elements come before it as did, counted in the tensor's own order. */
static void place_factor(struct analysis *analysis, struct value *result, const struct value *source,
                         int from, enum factor factor)
{
    const struct dimension *old = &source->dims[from];
    const struct term *before =
        term_multiply(analysis, value_product(analysis, source, 0, from), old->outer[factor]);
    for (int axis = 0; axis < result->rank; axis++) {
        struct dimension *new = &result->dims[axis];
        const struct term *outer = term_cancel(analysis, before, value_product(analysis, result, 0, axis));
        if (!outer || new->outer[factor] ||
            !term_cancel(analysis, new->size, term_multiply(analysis, outer, analysis->factors[factor])))
            continue;
        new->outer[factor] = outer;
        if (factor == LENGTH) {
            new->levels = old->levels;
            new->is_position = old->is_position;
        }
        return;
    }
    analysis_end(analysis, REMEDY_SEPARATE_ROWS, "%s",
                 factor == ROWS ? "interleaves the rows" : "splits the padded length");
}

struct value *value_reshape(struct analysis *analysis, const struct value *source,
                            const struct term *const *sizes, int rank)
{
    struct value *result = value_moved(analysis, source);
    for (int axis = 0; axis < rank; axis++)
        value_append(analysis, result, dimension_plain((struct dimension){.size = sizes[axis]}));
    for (int axis = 0; axis < source->rank; axis++)
        for (enum factor factor = 0; factor < FACTOR_COUNT; factor++)
            if (source->dims[axis].outer[factor])
                place_factor(analysis, result, source, axis, factor);
    keep_items(analysis, result, source);
    return result;
}

/* A 0 copies a size and a -1 is inferred, so a computed size must not turn out to be either. */
static const struct term *resolve_size(struct analysis *analysis, const struct node *node,
                                       const struct term *size, int axis)
{
    const struct value *x = node->inputs[0];
    const struct term *copied = axis < x->rank ? x->dims[axis].size : NULL;
    if (term_is(size, 0) && copied && !node_integer(node, "allowzero", 0))
        return copied;
    if (size == copied || term_is(size, -1) ||
        assume_at_most(analysis, term_constant(analysis, 1), term_shared_part(analysis, size)))
        return size;
    NEED(analysis, !term_is_constant(size) && !size->factors && !(copied && copied->factors),
         "has a shape that cannot be followed");
    return term_unknown(analysis, 0);
}

/* The rows and lengths that a product has, without its shared part. */
static const struct term *factors_of(struct analysis *analysis, const struct term *product)
{
    const struct term *factors = term_cancel(analysis, product, term_shared_part(analysis, product));
    NEED(analysis, factors, "reshapes an empty tensor");
    return factors;
}

/* If only a batch's elements fill the inferred size, a request that fails alone could get another's. */
static const struct term *infer_size(struct analysis *analysis, const struct term *total,
                                     const struct term *given)
{
    const struct term *factors =
        term_cancel(analysis, factors_of(analysis, total), factors_of(analysis, given));
    const struct term *whole = term_shared_part(analysis, total), *part = term_shared_part(analysis, given);
    const struct term *quotient = term_cancel(analysis, whole, part);
    NEED(analysis, factors, "has a shape with more rows than its input");
    if (!quotient) {
        quotient = term_divide(analysis, whole, part);
        NEED(analysis,
             !factors->factors || assume_equal(analysis, term_multiply(analysis, quotient, part), whole),
             "has a shape that a single row may not fill");
    }
    return term_multiply(analysis, factors, quotient);
}

/* The runtime's optimizer may turn a computed size into -1, and then nothing checks the count. */
static void need_same_count(struct analysis *analysis, const struct term *total, const struct term *given)
{
    if (factors_of(analysis, total) != factors_of(analysis, given))
        analysis_end(analysis, REMEDY_EXPORT_DYNAMIC, "has a shape that does not follow the %s",
                     (total->factors ^ given->factors) & 1U << ROWS ? "batch size" : "lengths");
    NEED(analysis,
         !total->factors ||
             assume_equal(analysis, term_shared_part(analysis, total), term_shared_part(analysis, given)),
         "has a shape that a single row may not fill");
}

static void reshape(struct analysis *analysis, struct node *node)
{
    const struct value *x = node->inputs[0], *target = node_list(analysis, node, NULL, 1);
    const struct term *sizes[IMUX_MAX_RANK], *given = term_constant(analysis, 1),
                                             *total = value_product(analysis, x, 0, x->rank);
    int rank = (int)target->item_count, inferred = NO_AXIS;
    NEED(analysis, rank <= IMUX_MAX_RANK, "has more than %d dimensions", IMUX_MAX_RANK);
    for (int axis = 0; axis < rank; axis++) {
        sizes[axis] = resolve_size(analysis, node, target->items[axis], axis);
        if (term_is(sizes[axis], -1) && inferred == NO_AXIS)
            inferred = axis;
        else
            given = term_multiply(analysis, given, sizes[axis]);
    }
    if (inferred != NO_AXIS)
        sizes[inferred] = infer_size(analysis, total, given);
    else
        need_same_count(analysis, total, given);
    node->outputs[0] = value_reshape(analysis, x, sizes, rank);
}

static void flatten(struct analysis *analysis, struct node *node)
{
    const struct value *x = node->inputs[0];
    int cut = node_integer(node, "axis", 1) == x->rank ? x->rank : node_axis(analysis, node, 1, x->rank);
    const struct term *sizes[] = {value_product(analysis, x, 0, cut),
                                  value_product(analysis, x, cut, x->rank)};
    node->outputs[0] = value_reshape(analysis, x, sizes, 2);
}

/* Axes */

static void squeeze(struct analysis *analysis, struct node *node)
{
    const struct value *x = node->inputs[0], *list = node_list(analysis, node, "axes", 1);
    unsigned axes = list ? list_axes(analysis, list, x->rank) : 0;
    struct value *result = value_moved(analysis, x);
    for (int axis = 0; axis < x->rank; axis++) {
        const struct term *is_single = term_equal(analysis, x->dims[axis].size, term_constant(analysis, 1));
        if (axes ? axes & 1U << axis : term_is(is_single, 1)) {
            need_shared_axis(analysis, x, axis);
            continue;
        }
        NEED(analysis, axes || (!is_single->factors && assume(analysis, term_not(analysis, is_single))),
             "drops whichever dimensions happen to be 1");
        value_append(analysis, result, x->dims[axis]);
    }
    keep_items(analysis, result, x);
    node->outputs[0] = result;
}

static void unsqueeze(struct analysis *analysis, struct node *node)
{
    const struct value *x = node->inputs[0], *list = node_list(analysis, node, "axes", 1);
    NEED(analysis, list && x->rank + (int)list->item_count <= IMUX_MAX_RANK, "has no axes, or too many");
    int rank = x->rank + (int)list->item_count;
    unsigned axes = list_axes(analysis, list, rank);
    struct value *result = value_moved(analysis, x);
    for (int axis = 0, from = 0; axis < rank; axis++)
        value_append(analysis, result, axes & 1U << axis ? dimension_fixed(analysis, 1) : x->dims[from++]);
    keep_items(analysis, result, x);
    node->outputs[0] = result;
}

static void transpose(struct analysis *analysis, struct node *node)
{
    const struct value *x = node->inputs[0], *order = node_list(analysis, node, "perm", 1);
    struct value *result = value_moved(analysis, x);
    int64_t strides[IMUX_MAX_RANK];
    NEED(analysis, !order || list_axes(analysis, order, x->rank) == (1U << x->rank) - 1,
         "leaves out an axis");
    for (int axis = 0; axis < x->rank; axis++) {
        int from = order ? axis_within(analysis, list_constant(analysis, order, (size_t)axis), x->rank)
                         : x->rank - 1 - axis;
        value_append(analysis, result, x->dims[from]);
        strides[axis] = value_item_stride(x, from);
        /* ONNX Runtime folds it into a following Gemm as if it swapped the two. */
        NEED(analysis, x->rank != 2 || from != axis || value_find_axis(x, ROWS) == NO_AXIS,
             "transposes nothing");
    }
    value_pick_items(analysis, result, x, 0, strides);
    node->outputs[0] = result;
}

/* Repeating */

static void expand(struct analysis *analysis, struct node *node)
{
    const struct value *x = node->inputs[0];
    const struct value *shape =
        value_broadcast(analysis, x, value_of_shape(analysis, node_list(analysis, node, NULL, 1)));
    struct value *result = value_moved(analysis, x);
    for (int axis = 0; axis < shape->rank; axis++) {
        int from = axis - (shape->rank - x->rank);
        value_append(analysis, result,
                     from >= 0 && !dimension_is_shared(&x->dims[from]) ? x->dims[from] : shape->dims[axis]);
    }
    value_broadcast_items(analysis, result, x);
    node->outputs[0] = result;
}

static struct dimension repeat(struct analysis *analysis, struct dimension dimension,
                               const struct term *times)
{
    if (times->factors) {
        NEED(analysis, dimension_is_shared(&dimension), "repeats by the batch size what already has rows");
        return dimension_of(analysis, term_multiply(analysis, dimension.size, times));
    }
    dimension.size = term_multiply(analysis, dimension.size, times);
    for (enum factor factor = 0; factor < FACTOR_COUNT; factor++)
        if (dimension.outer[factor])
            dimension.outer[factor] = term_multiply(analysis, dimension.outer[factor], times);
    return dimension;
}

static void tile(struct analysis *analysis, struct node *node)
{
    const struct value *x = node->inputs[0], *repeats = node_list(analysis, node, NULL, 1);
    struct value *result = value_moved(analysis, x);
    NEED(analysis, repeats->item_count == (size_t)x->rank, "has another number of repeats than of axes");
    for (int axis = 0; axis < x->rank; axis++) {
        NEED(analysis, !term_is(repeats->items[axis], 0), "makes an empty tensor");
        value_append(analysis, result, repeat(analysis, x->dims[axis], repeats->items[axis]));
    }
    node->outputs[0] = result;
}

const struct rule shape_rules[] = {
    {"Reshape", reshape, "allowzero", 2, 2, ALL_INPUTS},
    {"Flatten", flatten, "axis", 1, 1, INPUT(0)},
    {"Squeeze", squeeze, "axes", 1, 2, INPUT(0)},
    {"Unsqueeze", unsqueeze, "axes", 1, 2, INPUT(0)},
    {"Transpose", transpose, "perm", 1, 1, INPUT(0)},
    {"Expand", expand, "", 2, 2, ALL_INPUTS},
    {"Tile", tile, "", 2, 2, INPUT(1)},
    {0},
};
