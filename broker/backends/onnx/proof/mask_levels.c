#include "broker/backends/onnx/proof/mask_levels.h"

enum { MOST_OPERANDS = 3 };

/* An unknown is taken for a finite number of ordinary size. A masked score is known only to be one. */
static double fold_masked_score(const struct node *node, double score, double other)
{
    if (node_is(node, "Add") && (isnan(other) || other <= 0))
        return score;
    if (node_is(node, "Mul") && other >= 0)
        return other >= 1 ? score : other == 0 && isfinite(score) ? 0 : NAN;
    return node_is(node, "Max") && other <= MASKED_SCORE ? MASKED_SCORE : NAN;
}

static double fold_pair(const struct node *node, double a, double b)
{
    if (a <= MASKED_SCORE || b <= MASKED_SCORE)
        return a <= MASKED_SCORE ? fold_masked_score(node, a, b) : fold_masked_score(node, b, a);
    if (node_is(node, "Mul") || node_is(node, "And"))
        return a == 0 || b == 0 ? 0 : a * b;
    if (node_is(node, "Or"))
        return a == 1 || b == 1 ? 1 : a + b;
    if (node_is(node, "Sub"))
        return isnan(a) && -b <= MASKED_SCORE ? -b : a - b;
    if (isnan(a) || isnan(b))
        return NAN;
    if (node_is(node, "Add"))
        return a + b;
    /* Fractions would have to be rounded as the operands' type is. */
    if (a != trunc(a) || b != trunc(b))
        return NAN;
    if (node_is(node, "Equal"))
        return a == b;
    if (node_is(node, "Greater"))
        return a > b;
    return node_is(node, "Less") ? (double)(a < b) : NAN;
}

static double fold_cast(double x, imux_dtype type)
{
    if (type_is_float(type))
        return x;
    if (type == IMUX_BOOL && (x == trunc(x) || x <= MASKED_SCORE))
        return x != 0;
    return type_is_followed(type) && x > MASKED_SCORE && x < -MASKED_SCORE ? trunc(x) : NAN;
}

static double fold(const struct node *node, const double *operands, size_t count, imux_dtype type)
{
    double x = operands[0];
    if (count == 2)
        return fold_pair(node, x, operands[1]);
    if (node_is(node, "Where"))
        return !isnan(x) ? operands[x != 0 ? 1 : 2] : operands[1] == operands[2] ? operands[1] : NAN;
    if (count != 1 || isnan(x))
        return NAN;
    if (node_is(node, "Cast") || node_is(node, "CastLike"))
        return fold_cast(x, type);
    if (node_is(node, "Not"))
        return x == 0;
    if (node_is(node, "IsNaN"))
        return 0;
    return node_is(node, "Neg") && x > MASKED_SCORE ? -x : NAN;
}

/* A choice that the data makes, or a product with the data, which may give a masked score. */
static bool masks_by_data(const struct node *node, size_t operand_count)
{
    bool is_data = false, is_large = false;
    for (size_t i = 0; i < operand_count; i++) {
        const struct value *operand = node->inputs[i];
        is_data |= operand->follows_data && (i == 0 || !node_is(node, "Where"));
        is_large |= fabs(operand->uniform) >= -MASKED_SCORE;
        for (int axis = 0; axis < operand->rank; axis++)
            is_large |= !operand->follows_data && operand->dims[axis].levels.masked <= MASKED_SCORE;
    }
    return is_data && is_large && (node_is(node, "Where") || node_is(node, "Mul"));
}

bool mask_levels_relate_positions(const struct value *value)
{
    int lengths = 0, masked = 0;
    for (int axis = 0; axis < value->rank; axis++) {
        lengths += value->dims[axis].outer[LENGTH] != NULL;
        masked += !isnan(value->dims[axis].levels.masked);
    }
    return isnan(value->uniform) && (masked > 1 || (lengths > 1 && value_find_axis(value, ROWS) == NO_AXIS));
}

void mask_levels_apply(const struct node *node, size_t operand_count, struct value *result)
{
    double uniform[MOST_OPERANDS] = {NAN, NAN, NAN}, masked[MOST_OPERANDS] = {NAN, NAN, NAN},
           kept[MOST_OPERANDS] = {NAN, NAN, NAN};
    if (operand_count > MOST_OPERANDS)
        return;
    for (size_t i = 0; i < operand_count; i++)
        uniform[i] = node->inputs[i]->uniform;
    result->has_data_mask = masks_by_data(node, operand_count);
    result->uniform = fold(node, uniform, operand_count, result->type);
    /* Only the mask makes a masked score of an unknown. */
    for (size_t i = 0; i < operand_count; i++)
        if (isnan(uniform[i]) && result->uniform <= MASKED_SCORE)
            result->uniform = NAN;
    for (int axis = 0; axis < result->rank; axis++) {
        if (!result->dims[axis].outer[LENGTH])
            continue;
        for (size_t i = 0; i < operand_count; i++) {
            const struct value *operand = node->inputs[i];
            int own = axis - (result->rank - operand->rank);
            bool follows_mask = own >= 0 && isnan(uniform[i]);
            masked[i] = follows_mask ? operand->dims[own].levels.masked : uniform[i];
            kept[i] = follows_mask ? operand->dims[own].levels.kept : uniform[i];
        }
        result->dims[axis].levels = (struct mask_levels){fold(node, masked, operand_count, result->type),
                                                         fold(node, kept, operand_count, result->type)};
    }
}

void need_summable(struct analysis *analysis, const struct dimension *dimension)
{
    if (!dimension_is(analysis, dimension, LENGTH) && !dimension_is_shared(dimension))
        refuse_working_across(analysis, dimension->size->factors);
    NEED(analysis, dimension_is_shared(dimension) || dimension->levels.masked == 0,
         "sums over the padded length where the mask does not reach");
}

void need_contractible(struct analysis *analysis, const struct dimension *a, const struct dimension *b)
{
    need_summable(analysis, dimension_is_shared(a) || b->levels.masked == 0 ? b : a);
    dimension_match(analysis, *a, *b);
}
