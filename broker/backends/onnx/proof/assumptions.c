#include "broker/backends/onnx/proof/assumptions.h"

static uint16_t compile(struct analysis *analysis, const struct term *term)
{
    struct conditions *conditions = analysis->conditions;
    const struct term_key *key = &term->key;
    if (term->step)
        return term->step - 1;
    struct condition_step step = {.operation = key->operation, .constant = key->number};
    step.left = key->left ? compile(analysis, key->left) : (uint16_t)key->number;
    step.right = key->right ? compile(analysis, key->right) : (uint16_t)key->axis;
    NEED(analysis, conditions->count < MAX_CONDITION_STEPS, "needs too many assumptions about a request");
    conditions->steps[conditions->count++] = step;
    ((struct term *)term)->step = (uint16_t)conditions->count;
    return term->step - 1;
}

bool assume(struct analysis *analysis, const struct term *term)
{
    if (term->least > 0 || term_is_constant(term))
        return !term_is(term, 0);
    if (term->is_opaque)
        return false;
    term = term_select(analysis, analysis->path, term, term_constant(analysis, 1));
    if (term->is_opaque)
        return false;
    uint16_t step = compile(analysis, term);
    analysis->conditions->steps[step].must_hold = true;
    return true;
}

bool assume_equal(struct analysis *analysis, const struct term *a, const struct term *b)
{
    return assume(analysis, term_equal(analysis, a, b));
}

bool assume_at_most(struct analysis *analysis, const struct term *a, const struct term *most)
{
    return assume(analysis, term_not(analysis, term_less(analysis, most, a)));
}
