#include "broker/backends/onnx/proof/proof.h"

#include <malloc.h>
#include <stdlib.h>

#include "broker/backends/onnx/proof/assumptions.h"
#include "broker/backends/onnx/proof/graph.h"
#include "broker/backends/onnx/proof/row_axes.h"
#include "broker/backends/onnx/proof/rules.h"
#include "broker/backends/onnx/signature.h"
#include "shared/util/tensor.h"
#include "shared/util/util.h"

struct onnx_graph {
    struct pool pool;
    const Onnx__Model *model;
};

/* What one walk is to show. */
struct claim {
    const Onnx__Model *model;
    const imux_signature *signature;
    struct batch_layout *layout;
    bool is_padded;
};

struct onnx_graph *onnx_graph_parse(const void *bytes, size_t size, struct refusal *refusal)
{
    struct onnx_graph *graph = calloc(1, sizeof *graph);
    if (graph) {
        ProtobufCAllocator allocator = pool_allocator(&graph->pool);
        graph->model = onnx__model__unpack(&allocator, size, bytes);
        if (graph->model && graph->model->graph)
            return graph;
    }
    onnx_graph_free(graph);
    error_write(&refusal->reason, IMUX_UNSUPPORTED, "its file cannot be read as an ONNX graph");
    refusal->remedy = REMEDY_TRUST;
    return NULL;
}

/* The parser has copied the weights, and malloc would keep their pages. */
void onnx_graph_free(struct onnx_graph *graph)
{
    if (graph)
        pool_free(&graph->pool);
    free(graph);
    malloc_trim(0);
}

/* Inputs */

static bool is_factor(const struct claim *claim, size_t input, int axis, enum factor factor)
{
    const struct input_layout *layout = &claim->layout->inputs[input];
    return factor == ROWS ? layout->row_axis == axis : claim->is_padded && layout->padded_axis == axis;
}

/* The executor sees to it that all inputs agree in their rows. The runtime checks no other dynamic size. */
static const struct term *size_of(struct analysis *analysis, const struct claim *claim, struct table *names,
                                  size_t input, int axis)
{
    const imux_tensor_spec *spec = &claim->signature->inputs[input];
    if (spec->shape[axis] != IMUX_ANY)
        return term_constant(analysis, spec->shape[axis]);
    for (enum factor factor = 0; factor < FACTOR_COUNT; factor++) {
        if (!is_factor(claim, input, axis, factor))
            continue;
        if (!analysis->factors[factor])
            term_declare_factor(analysis, factor, input, axis);
        return analysis->factors[factor];
    }
    const struct term *own = term_of_input(analysis, OPERATION_DIMENSION, input, axis);
    const char *name = spec->symbols[axis];
    if (!row_axes_is_name(name))
        return own;
    const struct term *namesake = table_find(names, name, strlen(name));
    if (!namesake)
        analysis_add(analysis, names, name, strlen(name), (void *)own);
    /* Exporters reuse a name carelessly within one tensor, as for a height and a width. */
    return namesake && namesake->key.number != (int64_t)input && assume_equal(analysis, own, namesake)
               ? namesake
               : own;
}

static const struct value *read_input(struct analysis *analysis, const struct claim *claim,
                                      struct table *names, size_t index)
{
    const imux_tensor_spec *spec = &claim->signature->inputs[index];
    struct value *value = value_new(analysis);
    value->type = spec->dtype;
    value->follows_data = !claim->is_padded || claim->layout->mask != (int)index;
    /* Older runtimes do not tell a scalar from a tensor of any rank. */
    if (spec->rank == IMUX_ANY)
        assume(analysis, term_not(analysis, term_of_input(analysis, OPERATION_RANK, index, 0)));
    for (int axis = 0; axis < spec->rank; axis++)
        value_append(analysis, value, dimension_of(analysis, size_of(analysis, claim, names, index, axis)));
    if (type_is_followed(spec->dtype) && term_is(value_product(analysis, value, 0, value->rank), 1) &&
        value_allocate_items(analysis, value))
        value->items[0] = term_of_input(analysis, OPERATION_SCALAR, index, 0);
    /* Arithmetic on narrower or unsigned integers wraps around. */
    if (claim->is_padded && claim->layout->mask == (int)index &&
        (type_is_followed(spec->dtype) || type_is_float(spec->dtype)))
        value->dims[1].levels = (struct mask_levels){.masked = 0, .kept = 1};
    return value;
}

/* Outputs */

static struct output_layout read_output(struct analysis *analysis, const struct claim *claim,
                                        struct scope *scope, size_t index)
{
    const char *name = claim->signature->outputs[index].name;
    const struct value *value = scope_result(analysis, scope, name);
    struct output_layout layout = {.row_axis = NO_AXIS};
    if (!value) {
        NEED(analysis, onnx_signature_is_keys(claim->signature, index), "its graph lacks output '%s'", name);
        return layout;
    }
    need_ordinary(analysis, value);
    for (int axis = 0; axis < value->rank; axis++) {
        const struct dimension *dimension = &value->dims[axis];
        if (dimension_is(analysis, dimension, ROWS))
            layout.row_axis = axis;
        else if (dimension_is(analysis, dimension, LENGTH))
            layout.follows[axis] = (uint16_t)(analysis->factors[LENGTH]->key.number + 1);
        else
            NEED(analysis, dimension_is_shared(dimension),
                 "gives an output whose dimension %d is a multiple of the %s", axis,
                 dimension->outer[ROWS] ? "batch size" : "padded length");
    }
    return layout;
}

/* The walk */

static void walk(struct analysis *analysis, const struct claim *claim)
{
    const imux_signature *signature = claim->signature;
    struct table names = {0};
    double row_bits = 0;
    analysis->conditions->count = 0;
    analysis->path = term_constant(analysis, 1);
    rules_check_opsets(analysis, claim->model);
    struct scope *scope = scope_open(analysis, claim->model->graph, NULL);
    /* A request with an optional input runs alone, so an initializer is never overridden in a batch. */
    for (size_t i = 0; i < signature->input_count; i++) {
        if (signature->inputs[i].optional)
            continue;
        const struct value *input = read_input(analysis, claim, &names, i);
        scope_define(analysis, scope, signature->inputs[i].name, input);
        row_bits += value_sample_row(input) * dtype_bits(input->type);
    }
    scope_walk(analysis, scope);
    /* A walk for padding that fails must leave the rows' layout whole. */
    struct output_layout *outputs = analysis_allocate(analysis, signature->output_count * sizeof *outputs);
    for (size_t i = 0; i < signature->output_count; i++)
        outputs[i] = read_output(analysis, claim, scope, i);
    memcpy(claim->layout->outputs, outputs, signature->output_count * sizeof *outputs);
    claim->layout->expansion = analysis->largest_row * dtype_bits(IMUX_FLOAT32) / row_bits;
    claim->layout->needs_full_mask = analysis->relates_positions;
}

/* The analysis is the caller's, since a longjmp may undo changes to this function's own variables. */
static bool try_walk(struct analysis *analysis, const struct claim *claim)
{
    if (setjmp(analysis->exit))
        return false;
    walk(analysis, claim);
    return true;
}

static bool prove(const struct claim *claim, struct conditions *conditions, struct refusal *refusal)
{
    struct analysis analysis = {.refusal = refusal, .conditions = conditions};
    bool is_proven = try_walk(&analysis, claim);
    pool_free(&analysis.pool);
    if (!is_proven)
        conditions->count = 0;
    return is_proven;
}

/* The first guess is what the author most likely meant, so its failure is the one to report. */
bool onnx_prove_rows(const struct onnx_graph *graph, const imux_signature *signature,
                     struct batch_layout *layout, struct refusal *refusal)
{
    struct claim claim = {graph->model, signature, layout, false};
    struct refusal first, later;
    if (!row_axes_guess(signature, GUESS_BY_NAME_OR_FIRST, layout->inputs)) {
        row_axes_refuse(signature, refusal);
        return false;
    }
    if (prove(&claim, &layout->for_batching, &first))
        return true;
    for (enum row_guess guess = GUESS_BY_NAME_OR_FIRST + 1; guess < GUESS_COUNT; guess++)
        if (row_axes_guess(signature, guess, layout->inputs) && prove(&claim, &layout->for_batching, &later))
            return true;
    *refusal = first;
    return false;
}

bool onnx_prove_padding(const struct onnx_graph *graph, const imux_signature *signature,
                        struct batch_layout *layout, struct refusal *refusal)
{
    if (!prove(&(struct claim){graph->model, signature, layout, true}, &layout->for_padding, refusal))
        return false;
    for (size_t i = 0, first = SIZE_MAX; i < signature->input_count; i++) {
        if (layout->inputs[i].padded_axis != NO_AXIS && !signature->inputs[i].optional)
            layout->inputs[i].same_length_as = (uint32_t)(first = MIN(first, i));
    }
    return true;
}
