/* The operators of ai.onnx.ml, which scikit-learn, LightGBM and XGBoost are exported to. */
#include "broker/backends/onnx/proof/assumptions.h"
#include "broker/backends/onnx/proof/rules.h"
#include "shared/util/util.h"

#define LABELS "classlabels_ints classlabels_int64s classlabels_strings "
#define TREES                                                                                                \
    "base_values base_values_as_tensor nodes_falsenodeids nodes_featureids nodes_hitrates "                  \
    "nodes_hitrates_as_tensor nodes_missing_value_tracks_true nodes_modes nodes_nodeids nodes_treeids "      \
    "nodes_truenodeids nodes_values nodes_values_as_tensor post_transform "
#define KERNEL "coefficients kernel_params kernel_type post_transform rho support_vectors "

/* A vector would be one sample, and not one number of each. */
static struct value *table_like(struct analysis *analysis, const struct node *node)
{
    need_rank(analysis, node->inputs[0], 2, 2);
    need_shared_axis(analysis, node->inputs[0], 1);
    return value_like(analysis, node->inputs[0]);
}

static void per_feature(struct analysis *analysis, struct node *node)
{
    node->outputs[0] = table_like(analysis, node);
}

static void per_element(struct analysis *analysis, struct node *node)
{
    node->outputs[0] = value_like(analysis, node->inputs[0]);
}

static int64_t count_entries(const struct node *node, const char *name)
{
    const Onnx__Attribute *list = node_attribute(node, name);
    return list ? (int64_t)(list->n_integers + list->n_reals + list->n_texts) : 0;
}

static int64_t count_classes(const struct node *node)
{
    return count_entries(node, "classlabels_ints") + count_entries(node, "classlabels_int64s") +
           count_entries(node, "classlabels_strings");
}

/* The width that a linear model or an SVM was trained on, or 0 for trees. */
static int64_t count_features(const struct node *node)
{
    const Onnx__Attribute *counts = node_attribute(node, "vectors_per_class");
    uint64_t vectors = (uint64_t)node_integer(node, "n_supports", 0);
    for (size_t i = 0; counts && i < counts->n_integers; i++)
        vectors += (uint64_t)counts->integers[i];
    if (vectors > 0)
        return (int64_t)((uint64_t)count_entries(node, "support_vectors") / vectors);
    int64_t rows = node_is(node, "SVMClassifier")      ? count_classes(node)
                   : node_is(node, "LinearClassifier") ? count_entries(node, "intercepts")
                                                       : node_integer(node, "targets", 1);
    return count_entries(node, "coefficients") / MAX(rows, 1);
}

/* Not every kernel checks the width, and with another it would read other rows. */
static struct value *features_like(struct analysis *analysis, const struct node *node)
{
    struct value *table = table_like(analysis, node);
    const Onnx__Attribute *used = node_attribute(node, "nodes_featureids");
    int64_t last = 0;
    for (size_t i = 0; used && i < used->n_integers; i++)
        last = MAX(last, used->integers[i]);
    if (used)
        NEED(analysis,
             assume(analysis, term_less(analysis, term_constant(analysis, last), table->dims[1].size)),
             "may read past the end of a row");
    else
        need_equal(analysis, table->dims[1], dimension_fixed(analysis, count_features(node)));
    return table;
}

static void regressor(struct analysis *analysis, struct node *node)
{
    struct value *result = features_like(analysis, node);
    result->dims[1] =
        dimension_fixed(analysis, node_integer(node, "n_targets", node_integer(node, "targets", 1)));
    node->outputs[0] = result;
}

/* An SVM without probabilities has a score for each pair of classes. */
static int64_t count_scores(const struct node *node)
{
    int64_t classes = count_classes(node);
    if (node_is(node, "SVMClassifier") && classes > 2 && count_entries(node, "vectors_per_class") &&
        !count_entries(node, "prob_a"))
        return classes < INT32_MAX ? classes * (classes - 1) / 2 : 0;
    if (node_is(node, "LinearClassifier") && count_entries(node, "intercepts") != classes && classes != 2)
        return 0;
    return classes > 1 ? classes : 0;
}

static void classifier(struct analysis *analysis, struct node *node)
{
    struct value *scores = features_like(analysis, node), *labels = value_new(analysis);
    /* For two classes, the runtime then does not arrange the scores by rows. */
    NEED(analysis, !node_text_is(node, "post_transform", "PROBIT"), "has no rule for the transform PROBIT");
    value_append(analysis, labels, scores->dims[0]);
    scores->dims[1] =
        count_scores(node) ? dimension_fixed(analysis, count_scores(node)) : dimension_unknown(analysis);
    node->outputs[0] = labels;
    node->outputs[1] = scores;
}

static void one_hot_encoder(struct analysis *analysis, struct node *node)
{
    struct value *result = value_like(analysis, node->inputs[0]);
    value_append(
        analysis, result,
        dimension_fixed(analysis, count_entries(node, "cats_int64s") + count_entries(node, "cats_strings")));
    node->outputs[0] = result;
}

/* It flattens its indices, and makes a table of one row from a vector. */
static void feature_extractor(struct analysis *analysis, struct node *node)
{
    const struct value *x = node->inputs[0], *indices = node->inputs[1];
    const struct term *count = value_product(analysis, indices, 0, indices->rank);
    struct value *result = value_like(analysis, x);
    need_rank(analysis, x, 1, IMUX_MAX_RANK);
    need_shared_axis(analysis, x, x->rank - 1);
    result->rank--;
    if (x->rank == 1)
        value_append(analysis, result, dimension_fixed(analysis, 1));
    value_append(analysis, result, dimension_plain(value_reshape(analysis, indices, &count, 1)->dims[0]));
    node->outputs[0] = result;
}

const struct rule ml_rules[] = {
    {"ml.TreeEnsembleClassifier", classifier,
     TREES LABELS "class_ids class_nodeids class_treeids class_weights class_weights_as_tensor", 1, 1, 0},
    {"ml.TreeEnsembleRegressor", regressor,
     TREES "aggregate_function n_targets target_ids target_nodeids target_treeids target_weights "
           "target_weights_as_tensor",
     1, 1, 0},
    {"ml.TreeEnsemble", regressor,
     "aggregate_function leaf_targetids leaf_weights membership_values n_targets nodes_falseleafs "
     "nodes_falsenodeids nodes_featureids "
     "nodes_hitrates nodes_missing_value_tracks_true nodes_modes nodes_splits nodes_trueleafs "
     "nodes_truenodeids post_transform tree_roots",
     1, 1, 0},
    {"ml.LinearClassifier", classifier, LABELS "coefficients intercepts multi_class post_transform", 1, 1, 0},
    {"ml.LinearRegressor", regressor, "coefficients intercepts post_transform targets", 1, 1, 0},
    {"ml.SVMClassifier", classifier, KERNEL LABELS "prob_a prob_b vectors_per_class", 1, 1, 0},
    {"ml.SVMRegressor", regressor, KERNEL "n_supports one_class", 1, 1, 0},
    {"ml.ZipMap", per_feature, LABELS, 1, 1, 0},
    {"ml.Scaler", per_feature, "offset scale", 1, 1, 0},
    {"ml.Normalizer", per_feature, "norm", 1, 1, 0},
    {"ml.Imputer", per_feature,
     "imputed_value_floats imputed_value_int64s replaced_value_float replaced_value_int64", 1, 1, 0},
    {"ml.Binarizer", per_element, "threshold", 1, 1, 0},
    {"ml.CategoryMapper", per_element, "cats_int64s cats_strings default_int64 default_string", 1, 1, 0},
    {"ml.LabelEncoder", per_element,
     "classes_strings default_float default_int64 default_string default_tensor keys_floats keys_int64s "
     "keys_strings keys_tensor "
     "values_floats values_int64s values_strings values_tensor",
     1, 1, 0},
    {"ml.OneHotEncoder", one_hot_encoder, "cats_int64s cats_strings zeros", 1, 1, 0},
    {"ml.ArrayFeatureExtractor", feature_extractor, "", 2, 2, 0},
    {0},
};
