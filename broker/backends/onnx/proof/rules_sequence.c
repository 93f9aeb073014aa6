/* Operators that step through time, with one sequence for each row. */
#include "broker/backends/onnx/proof/rules.h"

#define RECURRENT "activation_alpha activation_beta activations clip direction hidden_size layout "

enum { X, WEIGHTS, RECURRENCE, BIAS, LENGTHS, HIDDEN, CELL, PEEPHOLES };

/* `x` may be NULL. Otherwise it has this rank, and its sequences along this axis. */
static void need_same_sequences(struct analysis *analysis, const struct value *x, int rank, int along,
                                struct dimension sequences)
{
    if (!x)
        return;
    need_rank(analysis, x, rank, rank);
    dimension_match(analysis, x->dims[along], sequences);
    need_shared_axes(analysis, x, 0, along);
    need_shared_axes(analysis, x, along + 1, rank);
}

/* For a sequence of length 0, these kernels return memory that may be another row's. `lengths` may be NULL.
 */
static void need_no_empty_sequence(struct analysis *analysis, const struct value *lengths)
{
    NEED(analysis, !lengths || !lengths->follows_data, "takes its sequences' lengths from the request");
}

static void recurrent(struct analysis *analysis, struct node *node)
{
    const struct value *x = node->inputs[X], *recurrence = node->inputs[RECURRENCE];
    bool is_time_major = !node_integer(node, "layout", 0);
    if (node_is(node, "RNN"))
        need_no_empty_sequence(analysis, node_input(node, LENGTHS));
    need_rank(analysis, x, 3, 3);
    need_rank(analysis, recurrence, 3, 3);
    struct dimension sequences = dimension_plain(x->dims[is_time_major]);
    for (size_t i = 0; i < node->input_count; i++) {
        if (i == X || i == HIDDEN || i == CELL)
            need_same_sequences(analysis, node->inputs[i], 3, is_time_major, sequences);
        else if (i == LENGTHS)
            need_same_sequences(analysis, node->inputs[i], 1, 0, sequences);
        else
            need_shared(analysis, node->inputs[i]);
    }
    struct value *all = value_new(analysis), *last = value_new(analysis);
    struct dimension steps = x->dims[!is_time_major], directions = recurrence->dims[0],
                     width = recurrence->dims[2];
    const struct dimension time_major[] = {steps, directions, sequences, width},
                           batch_major[] = {sequences, steps, directions, width};
    for (int axis = 0; axis < 4; axis++) {
        value_append(analysis, all, (is_time_major ? time_major : batch_major)[axis]);
        if (axis != !is_time_major)
            value_append(analysis, last, all->dims[axis]);
    }
    node->outputs[0] = all;
    node->outputs[1] = node->outputs[2] = last;
}

static void reverse_sequence(struct analysis *analysis, struct node *node)
{
    const struct value *x = node->inputs[0];
    int along = axis_within(analysis, node_integer(node, "batch_axis", 1), x->rank);
    need_same_sequences(analysis, x, x->rank, along, x->dims[along]);
    need_no_empty_sequence(analysis, node->inputs[1]);
    need_same_sequences(analysis, node->inputs[1], 1, 0, x->dims[along]);
    node->outputs[0] = value_like(analysis, x);
}

const struct rule sequence_rules[] = {
    {"LSTM", recurrent, RECURRENT "input_forget", 3, 8, 0},
    {"GRU", recurrent, RECURRENT "linear_before_reset", 3, 6, 0},
    {"RNN", recurrent, RECURRENT, 3, 6, 0},
    {"ReverseSequence", reverse_sequence, "batch_axis time_axis", 2, 2, 0},
    {0},
};
