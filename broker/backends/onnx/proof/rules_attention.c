/* A transformer's fused operators. None has a rule for a cache of earlier keys and values. */
#include "broker/backends/onnx/proof/assumptions.h"
#include "broker/backends/onnx/proof/mask_levels.h"
#include "broker/backends/onnx/proof/rules.h"

/* The shape of the scores: rows, heads, queries and keys. */
struct attention {
    struct dimension rows, queries, keys;
    bool is_masked; /* the padded keys get no weight */
};

/* Checks a tensor of [rows, tokens, width], or of [rows, heads, tokens, width], and returns its tokens. */
static struct dimension tokens_of(struct analysis *analysis, const struct value *x, struct dimension rows)
{
    need_rank(analysis, x, 3, 4);
    dimension_match(analysis, x->dims[0], rows);
    if (rows.outer[LENGTH])
        need_shared_axis(analysis, x, 0);
    for (int axis = 1; axis < x->rank; axis++)
        if (axis != x->rank - 2 || !dimension_is(analysis, &x->dims[axis], LENGTH))
            need_shared_axis(analysis, x, axis);
    return dimension_plain(x->dims[x->rank - 2]);
}

static struct attention attend(struct analysis *analysis, const struct value *queries,
                               const struct value *keys, const struct value *values)
{
    need_rank(analysis, queries, 3, 4);
    struct dimension rows = dimension_plain(queries->dims[0]);
    return (struct attention){
        rows, tokens_of(analysis, queries, rows),
        dimension_match(analysis, tokens_of(analysis, keys, rows), tokens_of(analysis, values, rows)), false};
}

/* For a mask that keeps a key with a 1. */
static bool hides_keys(const struct value *mask)
{
    const struct mask_levels *levels = &mask->dims[mask->rank - 1].levels;
    return levels->masked == 0 && levels->kept != 0 && !mask->follows_data;
}

/* It is added to the scores, or else it is a boolean that keeps them. */
static void apply_bias(struct analysis *analysis, struct attention *attention, const struct value *bias)
{
    if (!bias)
        return;
    need_rank(analysis, bias, 2, 4);
    struct dimension scores[] = {attention->rows, dimension_unknown(analysis), attention->queries,
                                 attention->keys};
    for (int axis = 0; axis < bias->rank; axis++)
        if (!term_is(bias->dims[axis].size, 1) || axis == bias->rank - 1)
            dimension_match(analysis, bias->dims[axis], scores[axis + 4 - bias->rank]);

    attention->is_masked |=
        bias->type == IMUX_BOOL ? hides_keys(bias) : mask_levels_hide_scores(bias, bias->rank - 1);
}

/* Each row's number of keys, or a 0 or 1 for each key. Its other forms join several lists of rows. */
static void apply_key_mask(struct analysis *analysis, const struct node *node, struct attention *attention,
                           const struct value *mask)
{
    if (!mask)
        return;
    need_rank(analysis, mask, 1, 3);
    dimension_match(analysis, mask->dims[0], attention->rows);
    if (mask->rank == 3)
        dimension_match(analysis, mask->dims[1], attention->queries);
    if (mask->rank > 1)
        dimension_match(analysis, mask->dims[mask->rank - 1], attention->keys);
    const Onnx__Attribute *score = node_attribute(node, "mask_filter_value");

    attention->is_masked |=
        (!score || score->real <= MASKED_SCORE) && (mask->rank == 1 ? mask->counts_mask : hides_keys(mask));
}

static void finish(struct analysis *analysis, struct node *node, const struct attention *attention,
                   const struct term *width)
{
    NEED(analysis, dimension_is_shared(&attention->keys) || attention->is_masked,
         "works across the padded length where the mask does not reach");
    /* Causal attention aligns the last query with the last key. */
    if (node_integer(node, "unidirectional", 0) || node_integer(node, "is_causal", 0))
        dimension_match(analysis, attention->queries, attention->keys);
    struct value *result = value_like(analysis, node->inputs[0]);
    result->dims[result->rank - 1] = dimension_of(analysis, width);
    node->outputs[0] = result;
}

static const struct term *width_of(const struct value *x)
{
    return x->dims[x->rank - 1].size;
}

static void projected_attention(struct analysis *analysis, struct node *node)
{
    const struct value *x = node->inputs[0], *weights = node->inputs[1];
    struct attention attention = attend(analysis, x, x, x);
    need_rank(analysis, weights, 2, 2);
    need_shared(analysis, weights);
    need_shared(analysis, node_input(node, 2));
    NEED(analysis, !node_input(node, 4), "has no rule for its input 4");
    apply_key_mask(analysis, node, &attention, node_input(node, 3));
    apply_bias(analysis, &attention, node_input(node, 5));
    int64_t width = node_integer_at(node, "qkv_hidden_sizes", 2, 0);
    finish(analysis, node, &attention,
           width ? term_constant(analysis, width)
                 : term_divide(analysis, width_of(weights), term_constant(analysis, 3)));
}

static void multi_head_attention(struct analysis *analysis, struct node *node)
{
    struct attention attention = attend(analysis, node->inputs[0], node->inputs[1], node->inputs[2]);
    need_shared(analysis, node_input(node, 3));
    apply_key_mask(analysis, node, &attention, node_input(node, 4));
    apply_bias(analysis, &attention, node_input(node, 5));
    finish(analysis, node, &attention,
           node->inputs[2]->rank == 3 ? width_of(node->inputs[2]) : term_unknown(analysis, 0));
}

static void standard_attention(struct analysis *analysis, struct node *node)
{
    const struct value *values = node->inputs[2];
    struct attention attention = attend(analysis, node->inputs[0], node->inputs[1], values);
    bool has_value_width =
        values->rank == 4 || node_integer(node, "q_num_heads", 0) == node_integer(node, "kv_num_heads", 0);
    apply_bias(analysis, &attention, node_input(node, 3));
    /* A cap on the scores may come after the mask, and would undo it. */
    attention.is_masked &= !node_attribute(node, "softcap") || node_attribute(node, "softcap")->real == 0;
    finish(analysis, node, &attention, has_value_width ? width_of(values) : term_unknown(analysis, 0));
}

/* A tensor of [rows, tokens], like the ids. It may be NULL. */
static void need_like_ids(struct analysis *analysis, const struct value *x, const struct value *ids,
                          bool may_broadcast)
{
    if (!x)
        return;
    need_rank(analysis, x, 2, 2);
    if (!may_broadcast || !term_is(x->dims[0].size, 1))
        dimension_match(analysis, x->dims[0], ids->dims[0]);
    dimension_match(analysis, x->dims[1], ids->dims[1]);
}

static void embeddings(struct analysis *analysis, struct node *node)
{
    enum { IDS, SEGMENTS, WORDS, MASK = 7, POSITIONS };
    const struct value *ids = node->inputs[IDS], *mask = node_input(node, MASK);
    NEED(analysis, node_input(node, WORDS), "lacks its table");
    need_rank(analysis, node->inputs[WORDS], 2, 2);
    for (size_t i = 0; i < node->input_count; i++) {
        if (i < WORDS || i >= MASK)
            need_like_ids(analysis, node->inputs[i], ids, i == POSITIONS);
        else
            need_shared(analysis, node->inputs[i]);
    }
    struct value *result = value_like(analysis, ids), *counts = value_new(analysis);
    value_append(analysis, result, node->inputs[WORDS]->dims[1]);
    tokens_of(analysis, result, result->dims[0]);
    value_append(analysis, counts, result->dims[0]);
    if (mask)
        need_summable(analysis, &mask->dims[1]);
    counts->counts_mask = mask && mask->dims[1].levels.kept == 1;
    node->outputs[0] = node->outputs[2] = result;
    node->outputs[1] = counts;
}

static void rotary_embedding(struct analysis *analysis, struct node *node)
{
    const struct value *x = node->inputs[0], *positions = node_input(node, 3);
    struct value *ids = value_new(analysis);
    need_rank(analysis, x, 3, 4);
    value_append(analysis, ids, x->dims[0]);
    value_append(analysis, ids, tokens_of(analysis, x, x->dims[0]));
    need_like_ids(analysis, positions, ids, false);
    /* The runtime leaves the last element of an odd head unset. */
    const struct term *pair =
        term_constant(analysis, 2 * (x->rank == 3 ? node_integer(node, "num_heads", 0) % INT32_MAX : 1));
    NEED(analysis,
         node_integer(node, "rotary_embedding_dim", 0) % 2 == 0 &&
             assume_equal(analysis, term_multiply(analysis, term_divide(analysis, width_of(x), pair), pair),
                          width_of(x)),
         "may have heads of an odd size");
    for (size_t i = 1; i <= 2; i++) {
        if (positions)
            need_shared(analysis, node->inputs[i]);
        else
            dimension_match(analysis, tokens_of(analysis, node->inputs[i], x->dims[0]), ids->dims[1]);
    }
    node->outputs[0] = value_like(analysis, x);
}

const struct rule attention_rules[] = {
    {"Attention", standard_attention,
     "is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale softcap softmax_precision", 3, 4, 0},
    {"ms.Attention", projected_attention, "num_heads unidirectional qkv_hidden_sizes mask_filter_value scale",
     2, 6, 0},
    {"ms.MultiHeadAttention", multi_head_attention, "num_heads unidirectional mask_filter_value scale", 3, 6,
     0},
    {"ms.EmbedLayerNormalization", embeddings, "epsilon mask_index_type", 1, 9, 0},
    {"RotaryEmbedding", rotary_embedding, "interleaved num_heads rotary_embedding_dim", 3, 4, 0},
    {0},
};
