#include "broker/backends/onnx/proof/node.h"

const Onnx__Attribute *node_attribute(const struct node *node, const char *name)
{
    for (size_t i = 0; i < node->proto->n_attributes; i++)
        if (strcmp(node->proto->attributes[i]->name, name) == 0)
            return node->proto->attributes[i];
    return NULL;
}

int64_t node_integer(const struct node *node, const char *name, int64_t otherwise)
{
    const Onnx__Attribute *attribute = node_attribute(node, name);
    return attribute ? attribute->integer : otherwise;
}

int64_t node_integer_at(const struct node *node, const char *name, size_t index, int64_t otherwise)
{
    const Onnx__Attribute *attribute = node_attribute(node, name);
    return attribute && index < attribute->n_integers ? attribute->integers[index] : otherwise;
}

bool node_text_is(const struct node *node, const char *name, const char *text)
{
    const Onnx__Attribute *attribute = node_attribute(node, name);
    return attribute && attribute->text.len == strlen(text) &&
           memcmp(attribute->text.data, text, strlen(text)) == 0;
}

int node_axis(struct analysis *analysis, const struct node *node, int64_t otherwise, int rank)
{
    return axis_within(analysis, node_integer(node, "axis", otherwise), rank);
}

const struct value *node_list(struct analysis *analysis, const struct node *node, const char *attribute,
                              size_t input)
{
    const Onnx__Attribute *given = attribute ? node_attribute(node, attribute) : NULL;
    const struct value *list = node_input(node, input);
    const struct term *items[MAX_ITEMS];
    if (given) {
        NEED(analysis, !list && given->n_integers <= MAX_ITEMS, "has a list '%s' that cannot be followed",
             attribute);
        for (size_t i = 0; i < given->n_integers; i++)
            items[i] = term_constant(analysis, given->integers[i]);
        return value_of_items(analysis, 1, items, given->n_integers);
    }
    if (!list)
        return NULL;
    need_shared(analysis, list);

    list = value_with_items(analysis, list);
    NEED(analysis, list, "takes a list whose length is not known");
    return list;
}

int64_t list_constant(struct analysis *analysis, const struct value *list, size_t index)
{
    NEED(analysis, index < list->item_count && term_is_constant(list->items[index]),
         "takes a parameter that is not a constant");
    return list->items[index]->key.number;
}

unsigned list_axes(struct analysis *analysis, const struct value *list, int rank)
{
    unsigned axes = 0;
    for (size_t i = 0; i < list->item_count; i++) {
        unsigned axis = 1U << axis_within(analysis, list_constant(analysis, list, i), rank);
        NEED(analysis, !(axes & axis), "names an axis twice");
        axes |= axis;
    }
    return axes;
}

void need_shared_inputs(struct analysis *analysis, const struct node *node, size_t first)
{
    for (size_t i = first; i < node->input_count; i++)
        need_shared(analysis, node->inputs[i]);
}

void need_rank(struct analysis *analysis, const struct value *value, int least, int most)
{
    NEED(analysis, value->rank >= least && value->rank <= most, "has no rule for a tensor of rank %d",
         value->rank);
}
