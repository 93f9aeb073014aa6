/* Sampling. Each row draws for itself, so a batch gives it the distribution that it would get alone. */
#include "broker/backends/onnx/proof/rules.h"

static void need_own_draws(struct analysis *analysis, const struct node *node)
{
    NEED(analysis, !node_attribute(node, "seed"),
         "has a seed, and a batch would change the order of its draws");
    if (value_find_axis(node->inputs[0], ROWS) == NO_AXIS)
        analysis_end(analysis, REMEDY_EXPORT_DYNAMIC,
                     "draws numbers that all members of a batch would share");
}

static void sample_like(struct analysis *analysis, struct node *node)
{
    need_own_draws(analysis, node);
    node->outputs[0] = value_like(analysis, node->inputs[0]);
}

static void multinomial(struct analysis *analysis, struct node *node)
{
    struct value *result = value_like(analysis, node->inputs[0]);
    need_own_draws(analysis, node);
    need_rank(analysis, result, 2, 2);
    need_shared_axis(analysis, result, 1);
    result->dims[1] = dimension_fixed(analysis, node_integer(node, "sample_size", 1));
    node->outputs[0] = result;
}

static void sample_fixed_shape(struct analysis *analysis, struct node *node)
{
    (void)node;
    analysis_end(analysis, REMEDY_EXPORT_DYNAMIC, "draws numbers that all members of a batch would share");
}

const struct rule random_rules[] = {
    {"RandomNormalLike RandomUniformLike Bernoulli", sample_like, "dtype mean scale high low seed", 1, 1, 0},
    {"Multinomial", multinomial, "dtype sample_size seed", 1, 1, 0},
    {"RandomNormal RandomUniform", sample_fixed_shape, "dtype mean scale high low seed shape", 0, 0, 0},
    {0},
};
