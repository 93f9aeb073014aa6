/* Products of matrices. */
#include <ctype.h>

#include "broker/backends/onnx/proof/mask_levels.h"
#include "broker/backends/onnx/proof/rules.h"

static const struct value *transposed_if(struct analysis *analysis, const struct value *x, bool is_transposed)
{
    if (!is_transposed || x->rank < 2)
        return x;
    struct value *result = value_new(analysis);
    value_append_axes(analysis, result, x, 0, x->rank - 2);
    value_append(analysis, result, x->dims[x->rank - 1]);
    value_append(analysis, result, x->dims[x->rank - 2]);
    return result;
}

static const struct value *leading_axes(struct analysis *analysis, const struct value *x)
{
    struct value *result = value_new(analysis);
    value_append_axes(analysis, result, x, 0, x->rank - 2);
    return result;
}

static struct value *multiply(struct analysis *analysis, const struct node *node, const struct value *a,
                              const struct value *b)
{
    NEED(analysis, a && b && a->rank > 0 && b->rank > 0, "lacks a matrix");
    NEED(analysis, !node_integer(node, "transBatchA", 0) && !node_integer(node, "transBatchB", 0),
         "moves its batch dimensions");
    a = transposed_if(analysis, a, node_integer(node, "transA", 0));
    b = transposed_if(analysis, b, node_integer(node, "transB", 0));
    need_contractible(analysis, &a->dims[a->rank - 1], &b->dims[b->rank > 1 ? b->rank - 2 : 0]);
    struct value *result = value_broadcast(analysis, leading_axes(analysis, a), leading_axes(analysis, b));
    if (a->rank > 1)
        value_append(analysis, result, dimension_plain(a->dims[a->rank - 2]));
    if (b->rank > 1)
        value_append(analysis, result, dimension_plain(b->dims[b->rank - 1]));
    return result;
}

/* The bias is broadcast to the product, and not the product to it. */
static const struct value *add_bias(struct analysis *analysis, const struct value *product,
                                    const struct value *bias)
{
    const struct value *sum = bias ? value_broadcast(analysis, product, bias) : product;
    need_rank(analysis, sum, product->rank, product->rank);
    for (int axis = 0; axis < product->rank; axis++)
        dimension_match(analysis, product->dims[axis], sum->dims[axis]);
    return product;
}

static void gemm(struct analysis *analysis, struct node *node)
{
    node->outputs[0] =
        add_bias(analysis, multiply(analysis, node, node->inputs[0], node->inputs[1]), node_input(node, 2));
}

/* A quantized operand's scale or zero point may have an element for each of its rows or columns. */
static void quantized_product(struct analysis *analysis, struct node *node)
{
    size_t second = node_is(node, "QLinearMatMul") || node_is(node, "QGemm") ? 3 : 1;
    const struct value *product = multiply(analysis, node, node->inputs[0], node_input(node, second));
    const struct value *b = node->inputs[second];
    need_rank(analysis, b, 2, IMUX_MAX_RANK);
    need_shared_axis(analysis, b, b->rank - 2);
    for (size_t i = 1; i < node->input_count; i++) {
        const struct value *parameter = node->inputs[i];
        if (!parameter || i == second)
            continue;
        need_shared(analysis, parameter);
        if (term_is(value_product(analysis, parameter, 0, parameter->rank), 1))
            continue;
        NEED(analysis, i > 2 && parameter->rank == 1 && !(node_is(node, "MatMulIntegerToFloat") && i == 4),
             "has a scale or a zero point for each row");
        need_shared_axis(analysis, product, product->rank - 1);
    }
    node->outputs[0] = product;
}

static void packed_product(struct analysis *analysis, struct node *node)
{
    const struct value *a = node->inputs[0];
    struct value *result = value_like(analysis, a);
    need_rank(analysis, a, 1, IMUX_MAX_RANK);
    need_shared_axis(analysis, a, a->rank - 1);
    need_shared_inputs(analysis, node, 1);
    result->dims[a->rank - 1] = dimension_fixed(analysis, node_integer(node, "N", 0));
    node->outputs[0] = result;
}

/* Einsum. An ellipsis stands for the labels below IMUX_MAX_RANK, which count its axes from the last. */

enum { LABEL_COUNT = 128 };

struct einsum {
    const uint8_t *next, *end;
    struct dimension dims[LABEL_COUNT]; /* with no size for a label that has not been seen */
    bool is_kept[LABEL_COUNT];
    int ellipsis_rank;
};

/* Reads one operand's labels. `rank` is negative for the result. */
static int read_labels(struct analysis *analysis, struct einsum *einsum, int rank, uint8_t *labels)
{
    const uint8_t *start = einsum->next;
    int letters = 0, dots = 0, count = 0;
    for (; einsum->next < einsum->end && *einsum->next != ',' && *einsum->next != '-'; einsum->next++) {
        NEED(analysis,
             *einsum->next < LABEL_COUNT &&
                 (isalpha(*einsum->next) || *einsum->next == '.' || *einsum->next == ' '),
             "has an equation that cannot be read");
        letters += isalpha(*einsum->next) != 0;
        dots += *einsum->next == '.';
    }
    int hidden = !dots ? 0 : rank < 0 ? einsum->ellipsis_rank : rank - letters;
    NEED(analysis,
         (dots == 0 || dots == 3) && hidden >= 0 && letters + hidden <= IMUX_MAX_RANK &&
             (rank < 0 || letters + hidden == rank),
         "has an equation that does not fit its inputs");
    einsum->ellipsis_rank = hidden > einsum->ellipsis_rank ? hidden : einsum->ellipsis_rank;
    for (; start < einsum->next; start++) {
        if (isalpha(*start))
            labels[count++] = *start;
        while (*start == '.' && hidden > 0)
            labels[count++] = (uint8_t)--hidden;
    }
    return count;
}

static void read_operand(struct analysis *analysis, struct einsum *einsum, const struct value *operand)
{
    uint8_t labels[IMUX_MAX_RANK] = {0};
    read_labels(analysis, einsum, operand->rank, labels);
    for (int axis = 0; axis < operand->rank; axis++) {
        struct dimension own = operand->dims[axis], *known = &einsum->dims[labels[axis]];
        if (memchr(labels, labels[axis], (size_t)axis))
            NEED(analysis, dimension_is_shared(&own) && dimension_is_shared(known),
                 "takes a diagonal across rows");
        bool is_zeroed = own.levels.masked == 0 || (known->size && known->levels.masked == 0);
        *known = known->size ? dimension_broadcast(analysis, *known, own) : dimension_plain(own);
        known->levels.masked = is_zeroed ? 0 : NAN;
    }
}

static void einsum(struct analysis *analysis, struct node *node)
{
    const Onnx__Attribute *equation = node_attribute(node, "equation");
    NEED(analysis, equation && equation->text.len > 0, "has no equation");
    struct einsum *state = analysis_allocate(analysis, sizeof *state);
    state->next = equation->text.data;
    state->end = state->next + equation->text.len;
    for (size_t i = 0; i < node->input_count; i++) {
        const char *separator = i + 1 < node->input_count ? "," : "->";
        read_operand(analysis, state, node->inputs[i]);
        NEED(analysis,
             (size_t)(state->end - state->next) >= strlen(separator) &&
                 memcmp(state->next, separator, strlen(separator)) == 0,
             "has an equation that does not name its result");
        state->next += strlen(separator);
    }
    uint8_t labels[IMUX_MAX_RANK] = {0};
    struct value *result = value_new(analysis);
    for (int axis = 0, rank = read_labels(analysis, state, -1, labels); axis < rank; axis++) {
        NEED(analysis, state->dims[labels[axis]].size && !state->is_kept[labels[axis]],
             "has a result that its inputs do not have");
        value_append(analysis, result, dimension_plain(state->dims[labels[axis]]));
        state->is_kept[labels[axis]] = true;
    }
    for (size_t label = 0; label < LABEL_COUNT; label++)
        if (state->dims[label].size && !state->is_kept[label])
            need_summable(analysis, &state->dims[label]);
    node->outputs[0] = result;
}

const struct rule matrix_rules[] = {
    {"MatMul", gemm, "", 2, 2, 0},
    {"Gemm", gemm, "alpha beta transA transB", 2, 3, 0},
    {"ms.FusedMatMul", gemm, "alpha transA transB transBatchA transBatchB", 2, 2, 0},
    {"ms.FusedGemm", gemm,
     "alpha beta transA transB activation activation_alpha activation_beta activation_gamma", 2, 3, 0},
    {"MatMulInteger", quantized_product, "", 2, 4, 0},
    {"QLinearMatMul", quantized_product, "", 8, 8, 0},
    {"ms.MatMulIntegerToFloat", quantized_product, "", 4, 7, 0},
    {"ms.QGemm", quantized_product, "alpha transA transB", 6, 9, 0},
    {"ms.MatMulNBits", packed_product, "K N bits block_size accuracy_level", 3, 6, 0},
    {"Einsum", einsum, "equation", 1, ANY_COUNT, 0},
    {0},
};
