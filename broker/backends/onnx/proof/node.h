/* One node as its rule sees it, and what a rule is. */
#pragma once

#include <string.h>

#include "broker/backends/onnx/proof/value.h"

struct node {
    const Onnx__Node *proto;
    const struct value **inputs; /* NULL for one that is left out. Use node_input for optional ones. */
    const struct value *
        *outputs; /* the rule sets those that it understands; there is room for four at least */
    size_t input_count, output_count;
};

typedef void rule_function(struct analysis *analysis, struct node *node);

enum { ANY_COUNT = 0 };

#define INPUT(index) (1U << (index))
#define ALL_INPUTS UINT32_MAX

struct rule {
    const char *operators; /* separated by spaces, with a prefix for a domain: "ml." or "ms." */
    rule_function *apply;
    const char *attributes; /* those that it understands, separated by spaces */
    uint8_t required_inputs,
        most_inputs;         /* with ANY_COUNT for the latter, all that are listed are required */
    uint32_t special_inputs; /* those that need not be ordinary: see value.h */
};

static inline const struct value *node_input(const struct node *node, size_t index)
{
    return index < node->input_count ? node->inputs[index] : NULL;
}

static inline bool node_is(const struct node *node, const char *operator)
{
    return strcmp(node->proto->op_type, operator) == 0;
}

/* NULL if the node lacks it. */
const Onnx__Attribute *node_attribute(const struct node *node, const char *name);

int64_t node_integer(const struct node *node, const char *name, int64_t otherwise);

/* One of a list. */
int64_t node_integer_at(const struct node *node, const char *name, size_t index, int64_t otherwise);

bool node_text_is(const struct node *node, const char *name, const char *text);

int node_axis(struct analysis *analysis, const struct node *node, int64_t otherwise, int rank);

/*
 * A short, shared list of integers with its items, from an attribute or from the input that took its place in
 * a later opset. NULL if the node has neither. `attribute` may be NULL.
 */
const struct value *node_list(struct analysis *analysis, const struct node *node, const char *attribute,
                              size_t input);

/* An item that must be a constant. */
int64_t list_constant(struct analysis *analysis, const struct value *list, size_t index);

/* A bit for each of a list's axes. */
unsigned list_axes(struct analysis *analysis, const struct value *list, int rank);

/* The inputs from `first` on are parameters. */
void need_shared_inputs(struct analysis *analysis, const struct node *node, size_t first);

void need_rank(struct analysis *analysis, const struct value *value, int least, int most);
