#include "broker/backends/onnx/proof/branches.h"

#include "broker/backends/onnx/proof/assumptions.h"

const struct term *branches_condition(struct analysis *analysis, const struct node *node)
{
    const Onnx__Node *proto = node->proto;
    NEED(analysis,
         node->input_count == 1 && node->inputs[0] && proto->n_attributes == 2 &&
             proto->attributes[0]->name && proto->attributes[1]->name,
         "has other inputs or attributes than its condition and branches");
    need_ordinary(analysis, node->inputs[0]);
    const struct value *condition = node_list(analysis, node, NULL, 0);
    NEED(analysis, condition->item_count == 1, "has more than one condition");
    return term_not(analysis, term_not(analysis, condition->items[0]));
}

static void join_items(struct analysis *analysis, const struct term *condition, const struct value *then,
                       const struct value *otherwise, struct value *joined)
{
    joined->type = then->type;
    for (size_t i = 0; i < joined->item_count; i++) {
        joined->items[i] = term_select(analysis, condition, then->items[i], otherwise->items[i]);
        if (!term_shared_part(analysis, joined->items[i]))
            refuse_as_number(analysis, joined->items[i]->factors);
    }
}

const struct value *branches_join(struct analysis *analysis, const struct term *condition,
                                  const struct value *then, const struct value *otherwise)
{
    if (!then || !otherwise)
        return then ? then : otherwise;
    /* PyTorch exports a squeeze of an axis whose size it does not know like this. It is meant to squeeze. */
    if (then->rank != otherwise->rank) {
        bool is_then = then->rank < otherwise->rank;
        NEED(analysis, assume(analysis, is_then ? condition : term_not(analysis, condition)),
             "has branches whose results differ in rank");
        return is_then ? then : otherwise;
    }
    struct value *joined = value_new(analysis);
    joined->follows_data = then->follows_data || otherwise->follows_data;
    joined->has_data_mask = then->has_data_mask || otherwise->has_data_mask;
    for (int axis = 0; axis < then->rank; axis++) {
        struct dimension a = then->dims[axis], b = otherwise->dims[axis];
        value_append(analysis, joined,
                     dimension_is_shared(&a) && dimension_is_shared(&b)
                         ? dimension_of(analysis, term_select(analysis, condition, a.size, b.size))
                         : dimension_match(analysis, a, b));
    }
    if (then->items && otherwise->items && then->item_count == otherwise->item_count &&
        value_allocate_items(analysis, joined)) {
        NEED(analysis, joined->item_count == then->item_count, "has branches whose results differ in size");
        join_items(analysis, condition, then, otherwise, joined);
    } else {
        need_ordinary(analysis, then);
        need_ordinary(analysis, otherwise);
    }
    return joined;
}
