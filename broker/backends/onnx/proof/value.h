/*
 * What the proof knows of a tensor.
 *
 * A tensor without rows is shared: it is the same in the batch as in each member's own run. One with rows is
 * the members' own tensors, joined along them. One with a length holds a member's own at the start of it.
 * Only `items`, `row_stride`, `columns` and `is_unreadable` make exceptions, and a rule gets no such input
 * unless it asks for it.
 */
#pragma once

#include <math.h>

#include "broker/backends/onnx/proof/term.h"

enum { MAX_ITEMS = 64 };

/* Added to a score, this much makes its softmax exactly 0. Every transformer uses it or less. */
#define MASKED_SCORE (-1e4)

/* The elements where the attention mask is 0, and where it is 1. NAN if they differ or are not known. */
struct mask_levels {
    double masked, kept;
};

struct dimension {
    const struct term *size;
    /*
     * For each factor of the size, the product of the axes that were merged in before it, and NULL for the
     * others. After merging [length, rows, heads], the rows have the length here.
     */
    const struct term *outer[FACTOR_COUNT];

    /* How the elements depend on their place in the length. */
    struct mask_levels levels;
    bool is_position; /* they are that place */
};

struct value {
    int rank;
    struct dimension dims[IMUX_MAX_RANK];

    imux_dtype type;           /* 0 if it is not known. Any float may pass for IMUX_FLOAT32. */
    const struct term **items; /* the elements of a small tensor, or NULL */
    size_t item_count;
    double uniform;   /* what every element is, or NAN */
    bool counts_mask; /* each element is the number of ones in a row's mask */

    /* The walk passes these on from a node's inputs to its outputs. */
    bool follows_data;  /* it depends on more than the mask, the shapes and the weights */
    bool has_data_mask; /* such data may have put masked scores where the mask has ones */

    /* Exports pick from each row with x[arange(rows), i]. These follow such indices. */
    const struct term *row_stride;      /* each element has its row's number times this added, or NULL */
    const struct term *bound;           /* apart from that, the elements are from 0 to below this, or NULL */
    const struct value *const *columns; /* its last axis joins these, one element of each */
    bool is_unreadable;                 /* only its shape may be used */
};

static inline bool type_is_float(imux_dtype type)
{
    return type == IMUX_FLOAT32 || type == IMUX_FLOAT64 || type == IMUX_FLOAT16 || type == IMUX_BFLOAT16;
}

/* The types whose arithmetic the items follow. */
static inline bool type_is_followed(imux_dtype type)
{
    return type == IMUX_INT64 || type == IMUX_INT32 || type == IMUX_BOOL;
}

/* Dimensions */

/* That of a tensor whose elements are all alike along it, so that the factors may lie anywhere in it. */
struct dimension dimension_of(struct analysis *analysis, const struct term *size);
struct dimension dimension_fixed(struct analysis *analysis, int64_t size);
struct dimension dimension_unknown(struct analysis *analysis);

/* The same, with nothing known of the elements. */
struct dimension dimension_plain(struct dimension dimension);

static inline bool dimension_is_shared(const struct dimension *dimension)
{
    return !dimension->size->factors;
}

/* Whether it is that factor, with nothing merged in. */
static inline bool dimension_is(const struct analysis *analysis, const struct dimension *dimension,
                                enum factor factor)
{
    return dimension->size == analysis->factors[factor];
}

/* For two axes that an operator pairs up one to one. Shared sizes that are not known are left to the runtime.
 */
struct dimension dimension_match(struct analysis *analysis, struct dimension a, struct dimension b);

struct dimension dimension_broadcast(struct analysis *analysis, struct dimension a, struct dimension b);

/* Making values */

/* A scalar of which nothing is known. */
struct value *value_new(struct analysis *analysis);

/* Of the same shape, with other elements. */
struct value *value_like(struct analysis *analysis, const struct value *source);

/* A scalar for now, that is to hold the same elements in another arrangement. The caller sees to `items`. */
struct value *value_moved(struct analysis *analysis, const struct value *source);

/* These keep what a dimension knows of the elements, so give them those of the value's source or plain ones.
 */
void value_append(struct analysis *analysis, struct value *value, struct dimension dimension);
void value_append_axes(struct analysis *analysis, struct value *value, const struct value *source, int from,
                       int to);

/* Of which nothing is known but the shape. */
struct value *value_broadcast(struct analysis *analysis, const struct value *a, const struct value *b);

/* With the items of a list for its sizes, and elements that are all alike. */
struct value *value_of_shape(struct analysis *analysis, const struct value *sizes);

/* A shared vector of int64, or a scalar if `rank` is 0. */
struct value *value_of_items(struct analysis *analysis, int rank, const struct term *const *items,
                             size_t count);

/* Gives a small tensor room for its items, which the caller fills in. False if it is not small. */
bool value_allocate_items(struct analysis *analysis, struct value *value);

/* If both are small, a step along each of the value's axes takes a stride through the source's items. */
void value_pick_items(struct analysis *analysis, struct value *value, const struct value *source,
                      int64_t offset, const int64_t *strides);
void value_broadcast_items(struct analysis *analysis, struct value *value, const struct value *source);

/* Reading values */

/* 0 if it has no items. */
int64_t value_item_stride(const struct value *value, int axis);

const struct term *value_product(struct analysis *analysis, const struct value *value, int from, int to);

/* Its elements for a request of one row and of usual sizes, or 0 if it has no rows. */
double value_sample_row(const struct value *value);

/* The first axis with that factor, or NO_AXIS. */
int value_find_axis(const struct value *value, enum factor factor);

/* Counts a negative axis from the end. */
int axis_within(struct analysis *analysis, int64_t axis, int rank);

/* A shared tensor's items, with unknowns where none are known. NULL if it is not small. */
const struct value *value_with_items(struct analysis *analysis, const struct value *value);

/* Requirements */

_Noreturn void refuse_working_across(struct analysis *analysis, unsigned factors);
_Noreturn void refuse_as_number(struct analysis *analysis, unsigned factors);

/* For an operator that works across these axes. */
void need_shared_axis(struct analysis *analysis, const struct value *value, int axis);
void need_shared_axes(struct analysis *analysis, const struct value *value, int from, int to);

/* Pairs two axes, for a kernel that does not check their sizes. */
void need_equal(struct analysis *analysis, struct dimension a, struct dimension b);

/* For a parameter. It accepts NULL. */
void need_shared(struct analysis *analysis, const struct value *value);

/* The factors that its items depend on. */
unsigned value_item_factors(const struct value *value);

/* Refuses the exceptions above. It accepts NULL. */
void need_ordinary(struct analysis *analysis, const struct value *value);
