#include "broker/backends/onnx/proof/value.h"

#include <string.h>

#include "broker/backends/onnx/proof/assumptions.h"
#include "shared/util/util.h"

static bool has_rows(unsigned factors)
{
    return factors & 1U << ROWS;
}

void refuse_working_across(struct analysis *analysis, unsigned factors)
{
    analysis_end(analysis, REMEDY_SEPARATE_ROWS, "works across %s",
                 has_rows(factors) ? "rows" : "the padded length");
}

void refuse_as_number(struct analysis *analysis, unsigned factors)
{
    analysis_end(analysis, REMEDY_TRUST, "uses the %s as a number",
                 has_rows(factors) ? "batch size" : "padded length");
}

/* Dimensions */

struct dimension dimension_plain(struct dimension dimension)
{
    dimension.levels = (struct mask_levels){NAN, NAN};
    dimension.is_position = false;
    return dimension;
}

struct dimension dimension_of(struct analysis *analysis, const struct term *size)
{
    struct dimension dimension = {.size = size};
    const struct term *outer = term_constant(analysis, 1);
    for (enum factor factor = 0; factor < FACTOR_COUNT; factor++) {
        if (!(size->factors & 1U << factor))
            continue;
        dimension.outer[factor] = outer;
        outer = term_multiply(analysis, outer, analysis->factors[factor]);
    }
    const struct term *rest = term_cancel(analysis, size, outer);
    if (!rest || rest->factors)
        refuse_as_number(analysis, size->factors);
    return dimension_plain(dimension);
}

struct dimension dimension_fixed(struct analysis *analysis, int64_t size)
{
    return dimension_of(analysis, term_constant(analysis, size));
}

struct dimension dimension_unknown(struct analysis *analysis)
{
    return dimension_of(analysis, term_unknown(analysis, 0));
}

struct dimension dimension_match(struct analysis *analysis, struct dimension a, struct dimension b)
{
    unsigned unmatched = a.size->factors ^ b.size->factors;
    if (unmatched)
        analysis_end(analysis, REMEDY_EXPORT_DYNAMIC, "pairs %s with another dimension",
                     has_rows(unmatched) ? "the rows" : "the padded length");
    if (dimension_is_shared(&a)) {
        NEED(analysis, a.size->is_opaque || b.size->is_opaque || assume_equal(analysis, a.size, b.size),
             "pairs dimensions of different sizes");
        return dimension_plain(term_is_constant(b.size) ? b : a);
    }
    NEED(analysis,
         memcmp(a.outer, b.outer, sizeof a.outer) == 0 &&
             assume_equal(analysis, term_shared_part(analysis, a.size), term_shared_part(analysis, b.size)),
         "pairs dimensions whose rows are arranged differently");
    return dimension_plain(a);
}

struct dimension dimension_broadcast(struct analysis *analysis, struct dimension a, struct dimension b)
{
    if (term_is(a.size, 1) || term_is(b.size, 1))
        return dimension_plain(term_is(a.size, 1) ? b : a);
    if (a.size->factors || b.size->factors)
        return dimension_match(analysis, a, b);
    /* Shared sizes that cannot be broadcast fail in a batch as they do alone. */
    if (term_is_constant(a.size) || term_is_constant(b.size))
        return dimension_plain(term_is_constant(a.size) ? a : b);
    if (MIN(a.size->least, b.size->least) > 0)
        return dimension_of(analysis, term_max(analysis, a.size, b.size));
    const struct term *is_single = term_equal(analysis, a.size, term_constant(analysis, 1));
    return dimension_of(analysis, term_select(analysis, is_single, b.size, a.size));
}

/* Making values */

struct value *value_new(struct analysis *analysis)
{
    struct value *value = analysis_allocate(analysis, sizeof *value);
    value->uniform = NAN;
    return value;
}

struct value *value_like(struct analysis *analysis, const struct value *source)
{
    struct value *value = value_new(analysis);
    for (int axis = 0; axis < source->rank; axis++)
        value_append(analysis, value, dimension_plain(source->dims[axis]));
    return value;
}

struct value *value_moved(struct analysis *analysis, const struct value *source)
{
    struct value *value = value_new(analysis);
    value->type = source->type;
    value->uniform = source->uniform;
    value->counts_mask = source->counts_mask;
    value->row_stride = source->row_stride;
    value->bound = source->bound;
    value->is_unreadable = source->is_unreadable || source->columns;
    return value;
}

void value_append(struct analysis *analysis, struct value *value, struct dimension dimension)
{
    NEED(analysis, value->rank < IMUX_MAX_RANK, "has more than %d dimensions", IMUX_MAX_RANK);
    if (dimension.outer[ROWS] && value_find_axis(value, ROWS) != NO_AXIS)
        analysis_end(analysis, REMEDY_SEPARATE_ROWS, "pairs every row with every other");
    value->dims[value->rank++] = dimension;
}

void value_append_axes(struct analysis *analysis, struct value *value, const struct value *source, int from,
                       int to)
{
    for (int axis = from; axis < to; axis++)
        value_append(analysis, value, source->dims[axis]);
}

struct value *value_broadcast(struct analysis *analysis, const struct value *a, const struct value *b)
{
    struct value *value = value_new(analysis);
    struct dimension single = dimension_fixed(analysis, 1);
    for (int back = MAX(a->rank, b->rank); back > 0; back--)
        value_append(analysis, value,
                     dimension_broadcast(analysis, back <= a->rank ? a->dims[a->rank - back] : single,
                                         back <= b->rank ? b->dims[b->rank - back] : single));
    return value;
}

struct value *value_of_shape(struct analysis *analysis, const struct value *sizes)
{
    struct value *value = value_new(analysis);
    for (size_t i = 0; i < sizes->item_count; i++)
        value_append(analysis, value, dimension_of(analysis, sizes->items[i]));
    return value;
}

bool value_allocate_items(struct analysis *analysis, struct value *value)
{
    int64_t count = 1;
    for (int axis = 0; axis < value->rank; axis++) {
        const struct term *size = value->dims[axis].size;
        if (!term_is_constant(size) || (uint64_t)size->key.number > MAX_ITEMS ||
            (count *= size->key.number) > MAX_ITEMS)
            return false;
    }
    value->items = analysis_allocate(analysis, (size_t)count * sizeof *value->items);
    value->item_count = (size_t)count;
    return true;
}

struct value *value_of_items(struct analysis *analysis, int rank, const struct term *const *items,
                             size_t count)
{
    struct value *value = value_new(analysis);
    value->type = IMUX_INT64;
    if (rank > 0)
        value_append(analysis, value, dimension_fixed(analysis, (int64_t)count));
    NEED(analysis, value_allocate_items(analysis, value), "has a list of more than %d numbers", MAX_ITEMS);
    for (size_t i = 0; i < count; i++)
        value->items[i] = items[i];
    return value;
}

void value_pick_items(struct analysis *analysis, struct value *value, const struct value *source,
                      int64_t offset, const int64_t *strides)
{
    if (!source->items || !value_allocate_items(analysis, value)) {
        if (value_item_factors(source))
            refuse_as_number(analysis, value_item_factors(source));
        return;
    }
    for (size_t i = 0; i < value->item_count; i++) {
        int64_t rest = (int64_t)i, from = offset;
        for (int axis = value->rank; axis-- > 0; rest /= value->dims[axis].size->key.number)
            from += rest % value->dims[axis].size->key.number * strides[axis];
        NEED(analysis, from >= 0 && (size_t)from < source->item_count, "reads past the end of a list");
        value->items[i] = source->items[from];
    }
}

/* Reading values */

int64_t value_item_stride(const struct value *value, int axis)
{
    int64_t stride = value->item_count > 0;
    while (stride && ++axis < value->rank)
        stride *= value->dims[axis].size->key.number;
    return stride;
}

void value_broadcast_items(struct analysis *analysis, struct value *value, const struct value *source)
{
    int64_t strides[IMUX_MAX_RANK] = {0};
    for (int axis = 0; axis < source->rank; axis++)
        if (!term_is(source->dims[axis].size, 1))
            strides[axis + value->rank - source->rank] = value_item_stride(source, axis);
    value_pick_items(analysis, value, source, 0, strides);
}

const struct term *value_product(struct analysis *analysis, const struct value *value, int from, int to)
{
    const struct term *product = term_constant(analysis, 1);
    for (int axis = from; axis < to; axis++)
        product = term_multiply(analysis, product, value->dims[axis].size);
    return product;
}

double value_sample_row(const struct value *value)
{
    double count = value_find_axis(value, ROWS) != NO_AXIS;
    for (int axis = 0; axis < value->rank; axis++)
        count *= (double)value->dims[axis].size->sample;
    return count;
}

int value_find_axis(const struct value *value, enum factor factor)
{
    for (int axis = 0; axis < value->rank; axis++)
        if (value->dims[axis].outer[factor])
            return axis;
    return NO_AXIS;
}

int axis_within(struct analysis *analysis, int64_t axis, int rank)
{
    NEED(analysis, axis >= -rank && axis < rank, "names an axis that is not there");
    return (int)(axis < 0 ? axis + rank : axis);
}

const struct value *value_with_items(struct analysis *analysis, const struct value *value)
{
    if (value->items)
        return value;
    struct value *copy = value_like(analysis, value);
    if (!value_allocate_items(analysis, copy))
        return NULL;
    copy->type = value->type;
    for (size_t i = 0; i < copy->item_count; i++)
        copy->items[i] = term_unknown(analysis, INT64_MIN);
    return copy;
}

/* Requirements */

void need_shared_axis(struct analysis *analysis, const struct value *value, int axis)
{
    if (!dimension_is_shared(&value->dims[axis]))
        refuse_working_across(analysis, value->dims[axis].size->factors);
}

void need_shared_axes(struct analysis *analysis, const struct value *value, int from, int to)
{
    for (int axis = from; axis < to; axis++)
        need_shared_axis(analysis, value, axis);
}

void need_equal(struct analysis *analysis, struct dimension a, struct dimension b)
{
    dimension_match(analysis, a, b);
    NEED(analysis, a.size->factors || assume_equal(analysis, a.size, b.size),
         "pairs dimensions whose sizes may differ");
}

void need_shared(struct analysis *analysis, const struct value *value)
{
    for (int axis = 0; value && axis < value->rank; axis++)
        NEED(analysis, dimension_is_shared(&value->dims[axis]),
             "takes a parameter that differs between requests");
}

unsigned value_item_factors(const struct value *value)
{
    unsigned factors = 0;
    for (size_t i = 0; i < value->item_count; i++)
        factors |= value->items[i]->factors;
    return factors;
}

void need_ordinary(struct analysis *analysis, const struct value *value)
{
    if (!value)
        return;
    if (value_item_factors(value))
        refuse_as_number(analysis, value_item_factors(value));
    NEED(analysis, !value->row_stride && !value->columns && !value->is_unreadable,
         "uses the rows' places in the batch as numbers");
}
