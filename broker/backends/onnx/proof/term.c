#include "broker/backends/onnx/proof/term.h"

#include <string.h>

#include "shared/util/util.h"

/* They keep each operation's time constant, and the recursion over a term shallow. */
enum { MAX_PRODUCT_TERMS = 16, MAX_DEPTH = 200 };

/* The size that the samples give to each dynamic dimension but the rows. */
enum { USUAL_SIZE = 128 };

#define NO_BOUND INT64_MIN

/* A coefficient times terms that are no products, in the order of their serial numbers. */
struct product {
    int64_t coefficient;
    size_t count;
    const struct term *terms[2 * MAX_PRODUCT_TERMS];
};

static struct term *intern(struct analysis *analysis, struct term_key key, int64_t least)
{
    struct term *term = table_find(&analysis->terms, &key, sizeof key);
    if (term)
        return term;
    term = analysis_allocate(analysis, sizeof *term);
    *term = (struct term){.key = key,
                          .serial = analysis->terms.count,
                          .least = least,
                          .sample = key.operation == OPERATION_CONSTANT    ? key.number
                                    : key.operation == OPERATION_DIMENSION ? USUAL_SIZE
                                                                           : 1};
    term->is_opaque = key.operation == OPERATION_UNKNOWN;
    analysis_add(analysis, &analysis->terms, &term->key, sizeof key, term);
    return term;
}

const struct term *term_constant(struct analysis *analysis, int64_t number)
{
    return intern(analysis, (struct term_key){.operation = OPERATION_CONSTANT, .number = number}, number);
}

const struct term *term_unknown(struct analysis *analysis, int64_t least)
{
    struct term_key key = {.operation = OPERATION_UNKNOWN, .number = (int64_t)analysis->terms.count};
    return intern(analysis, key, least);
}

/* A request with an empty input runs alone. */
static struct term *intern_input(struct analysis *analysis, enum operation operation, size_t input, int axis)
{
    struct term_key key = {.operation = operation, .number = (int64_t)input, .axis = axis};
    return intern(analysis, key, operation == OPERATION_DIMENSION ? 1 : NO_BOUND);
}

const struct term *term_of_input(struct analysis *analysis, enum operation operation, size_t input, int axis)
{
    return intern_input(analysis, operation, input, axis);
}

/* A batch has the length of one of its members, but a number of rows that no request shows. */
void term_declare_factor(struct analysis *analysis, enum factor factor, size_t input, int axis)
{
    struct term *term = intern_input(analysis, OPERATION_DIMENSION, input, axis);
    term->factors = 1U << factor;
    term->is_opaque = factor == ROWS;
    term->sample = factor == ROWS ? 1 : USUAL_SIZE;
    analysis->factors[factor] = term;
}

static int64_t bound_of(enum operation operation, const struct term *a, const struct term *b)
{
    int64_t least;
    if (operation == OPERATION_LESS || operation == OPERATION_EQUAL)
        return 0;
    if (operation == OPERATION_DIVIDE)
        return a->least >= 0 && b->least > 0 ? (term_is_constant(b) ? a->least / b->least : 0) : NO_BOUND;
    if (operation == OPERATION_MULTIPLY && MIN(a->least, b->least) < 0)
        return NO_BOUND;
    if (operation == OPERATION_ADD && MIN(a->least, b->least) == NO_BOUND)
        return NO_BOUND;
    return operation_apply(operation, a->least, b->least, &least) ? least : NO_BOUND;
}

static const struct term *give_up(struct analysis *analysis, const struct term *a, const struct term *b)
{
    NEED(analysis, !a->factors && !b->factors, "computes a size that is too complex to follow");
    return term_unknown(analysis, NO_BOUND);
}

static const struct term *combine(struct analysis *analysis, enum operation operation, const struct term *a,
                                  const struct term *b)
{
    int64_t number;
    if (term_is_constant(a) && term_is_constant(b))
        return operation_apply(operation, a->key.number, b->key.number, &number)
                   ? term_constant(analysis, number)
                   : give_up(analysis, a, b);
    if (MAX(a->depth, b->depth) >= MAX_DEPTH)
        return give_up(analysis, a, b);
    struct term *term = intern(analysis, (struct term_key){.operation = operation, .left = a, .right = b},
                               bound_of(operation, a, b));
    if (!operation_apply(operation, a->sample, b->sample, &term->sample))
        term->sample = 1;
    term->factors = a->factors | b->factors;
    term->is_opaque = a->is_opaque || b->is_opaque;
    term->depth = MAX(a->depth, b->depth) + 1;
    return term;
}

/* Products */

static struct product factorize(const struct term *term)
{
    struct product product = {.coefficient = 1};
    while (term) {
        bool is_last = term->key.operation != OPERATION_MULTIPLY;
        const struct term *first = is_last ? term : term->key.left;
        term = is_last ? NULL : term->key.right;
        if (term_is_constant(first))
            product.coefficient = first->key.number;
        else
            product.terms[product.count++] = first;
    }
    return product;
}

static const struct term *multiply_out(struct analysis *analysis, const struct product *product)
{
    const struct term *coefficient = term_constant(analysis, product->coefficient);
    if (product->count == 0 || product->coefficient == 0)
        return coefficient;
    const struct term *term = product->terms[product->count - 1];
    for (size_t i = product->count - 1; i-- > 0;)
        term = combine(analysis, OPERATION_MULTIPLY, product->terms[i], term);
    return product->coefficient == 1 ? term : combine(analysis, OPERATION_MULTIPLY, coefficient, term);
}

const struct term *term_multiply(struct analysis *analysis, const struct term *a, const struct term *b)
{
    struct product left = factorize(a), right = factorize(b), both = {.count = 0};
    if (left.count + right.count > MAX_PRODUCT_TERMS ||
        !operation_apply(OPERATION_MULTIPLY, left.coefficient, right.coefficient, &both.coefficient))
        return give_up(analysis, a, b);
    size_t r = 0;
    for (size_t l = 0; l < left.count; l++) {
        while (r < right.count && right.terms[r]->serial < left.terms[l]->serial)
            both.terms[both.count++] = right.terms[r++];
        both.terms[both.count++] = left.terms[l];
    }
    while (r < right.count)
        both.terms[both.count++] = right.terms[r++];

    return multiply_out(analysis, &both);
}

const struct term *term_cancel(struct analysis *analysis, const struct term *a, const struct term *b)
{
    struct product whole = factorize(a), part = factorize(b), rest = {.count = 0};
    size_t found = 0;
    if (!operation_apply(OPERATION_DIVIDE, whole.coefficient, part.coefficient, &rest.coefficient) ||
        whole.coefficient % part.coefficient != 0)
        return NULL;
    for (size_t i = 0; i < whole.count; i++) {
        if (found < part.count && whole.terms[i] == part.terms[found])
            found++;
        else
            rest.terms[rest.count++] = whole.terms[i];
    }
    return found == part.count ? multiply_out(analysis, &rest) : NULL;
}

const struct term *term_shared_part(struct analysis *analysis, const struct term *a)
{
    struct product whole = factorize(a), shared = {.coefficient = whole.coefficient};
    for (size_t i = 0; i < whole.count; i++) {
        if (!whole.terms[i]->factors)
            shared.terms[shared.count++] = whole.terms[i];
        else if (whole.terms[i]->depth > 0)
            return NULL;
    }
    return multiply_out(analysis, &shared);
}

const struct term *term_divide(struct analysis *analysis, const struct term *a, const struct term *b)
{
    const struct term *quotient = b->least > 0 || term_is_constant(b) ? term_cancel(analysis, a, b) : NULL;
    return quotient ? quotient : combine(analysis, OPERATION_DIVIDE, a, b);
}

/* Sums. A constant is added last, so that the next one can join it. */

static const struct term *add_like_terms(struct analysis *analysis, const struct term *a,
                                         const struct term *b)
{
    struct product left = factorize(a), right = factorize(b);
    if (left.count != right.count || memcmp(left.terms, right.terms, left.count * sizeof *left.terms) != 0 ||
        !operation_apply(OPERATION_ADD, left.coefficient, right.coefficient, &left.coefficient))
        return NULL;
    return multiply_out(analysis, &left);
}

const struct term *term_add(struct analysis *analysis, const struct term *a, const struct term *b)
{
    if (term_is(a, 0) || term_is(b, 0))
        return term_is(a, 0) ? b : a;
    if (!term_is_constant(b) && (term_is_constant(a) || a->serial > b->serial))
        return term_add(analysis, b, a);
    if (term_is_constant(b) && a->key.operation == OPERATION_ADD && term_is_constant(a->key.right))
        return term_add(analysis, a->key.left, combine(analysis, OPERATION_ADD, a->key.right, b));
    const struct term *sum = add_like_terms(analysis, a, b);
    return sum ? sum : combine(analysis, OPERATION_ADD, a, b);
}

const struct term *term_plus(struct analysis *analysis, const struct term *a, int64_t number)
{
    return term_add(analysis, a, term_constant(analysis, number));
}

const struct term *term_subtract(struct analysis *analysis, const struct term *a, const struct term *b)
{
    return term_add(analysis, a, term_multiply(analysis, term_constant(analysis, -1), b));
}

/* Comparisons */

static bool is_at_least(const struct term *a, const struct term *b)
{
    return a == b || (term_is_constant(b) && a->least >= b->key.number);
}

static bool is_above(const struct term *a, const struct term *b)
{
    return term_is_constant(b) && a->least > b->key.number;
}

const struct term *term_less(struct analysis *analysis, const struct term *a, const struct term *b)
{
    if (is_at_least(a, b) || is_above(b, a))
        return term_constant(analysis, is_above(b, a));
    return combine(analysis, OPERATION_LESS, a, b);
}

const struct term *term_equal(struct analysis *analysis, const struct term *a, const struct term *b)
{
    if (a == b || is_above(a, b) || is_above(b, a))
        return term_constant(analysis, a == b);
    return combine(analysis, OPERATION_EQUAL, a, b);
}

const struct term *term_max(struct analysis *analysis, const struct term *a, const struct term *b)
{
    if (is_at_least(a, b) || is_at_least(b, a))
        return is_at_least(a, b) ? a : b;
    return combine(analysis, OPERATION_MAX, a, b);
}

const struct term *term_min(struct analysis *analysis, const struct term *a, const struct term *b)
{
    if (is_at_least(a, b) || is_at_least(b, a))
        return is_at_least(a, b) ? b : a;
    return combine(analysis, OPERATION_MIN, a, b);
}

const struct term *term_not(struct analysis *analysis, const struct term *a)
{
    return term_equal(analysis, a, term_constant(analysis, 0));
}

const struct term *term_select(struct analysis *analysis, const struct term *condition,
                               const struct term *then, const struct term *otherwise)
{
    if (then == otherwise)
        return then;
    return term_add(analysis, term_multiply(analysis, condition, then),
                    term_multiply(analysis, term_not(analysis, condition), otherwise));
}
