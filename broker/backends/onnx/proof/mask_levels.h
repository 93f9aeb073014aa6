/* Follows the attention mask through elementwise operators, to see what becomes of the padding. */
#pragma once

#include "broker/backends/onnx/proof/node.h"

/* Sets the `uniform` and the levels of an elementwise node's result, whose type is set. */
void mask_levels_apply(const struct node *node, size_t operand_count, struct value *result);

/* Whether a softmax along this axis gives the padding no weight, and the rest what it would get alone. */
static inline bool mask_levels_hide_scores(const struct value *scores, int axis)
{
    const struct mask_levels *levels = &scores->dims[axis].levels;
    return levels->masked <= MASKED_SCORE && !(levels->kept <= MASKED_SCORE / 2) && !scores->has_data_mask;
}

/*
 * Whether a tensor may hide all keys from a query, other than where the mask is all ones: it depends on pairs
 * of positions, as a sliding window does, or it masks the queries too.
 */
bool mask_levels_relate_positions(const struct value *value);

/* For an operator that sums along this axis. The padding may be summed if it is zero. */
void need_summable(struct analysis *analysis, const struct dimension *dimension);

/* For one that sums the products of two axes. */
void need_contractible(struct analysis *analysis, const struct dimension *a, const struct dimension *b);
