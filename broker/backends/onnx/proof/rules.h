/* Finds an operator's rule. Each file named rules_*.c has those of one family, written from the
 * specification. */
#pragma once

#include "broker/backends/onnx/proof/node.h"

/* Each ends with a zeroed rule. */
extern const struct rule attention_rules[], constant_rules[], elementwise_rules[], gather_rules[],
    matrix_rules[], ml_rules[], normalization_rules[], random_rules[], reduction_rules[], sequence_rules[],
    shape_rules[], slice_rules[], spatial_rules[];

/* A later opset could change what an operator means. */
void rules_check_opsets(struct analysis *analysis, const Onnx__Model *model);

/* Whether the node is this operator of the standard's own domain. */
bool rules_is_standard(const Onnx__Node *node, const char *operator);

/* Ends the proof unless a rule understands the node, with all of its attributes and inputs, and applies it.
 */
void rules_apply(struct analysis *analysis, struct node *node);

/* What several families use. */

const struct value *constant_read(struct analysis *analysis, const Onnx__Tensor *tensor);

/* The same elements in the same order. `sizes` have the same product as the source's. */
struct value *value_reshape(struct analysis *analysis, const struct value *source,
                            const struct term *const *sizes, int rank);
