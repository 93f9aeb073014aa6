#include "broker/backends/onnx/proof/graph.h"

#include <inttypes.h>

#include "broker/backends/onnx/proof/branches.h"
#include "broker/backends/onnx/proof/mask_levels.h"
#include "broker/backends/onnx/proof/rules.h"
#include "shared/util/util.h"

/* Branches within branches, and nodes that a file lists after their users. They bound the recursion. */
enum { MAX_NESTING = 16, MAX_DETOUR = 500 };

enum { LEAST_OUTPUT_ROOM = 4 };

struct producer {
    const Onnx__Node *node;
    bool is_started;
};

struct binding {
    struct scope *scope;
    struct producer *producer;
    const Onnx__Tensor *initializer;
    const Onnx__Shape *declared;
    const struct value *value; /* once it is known */
};

struct scope {
    const Onnx__Graph *graph;
    struct scope *outer;
    int nesting;
    const struct term *path;
    struct table bindings;
    struct producer *producers;
};

static void visit(struct analysis *analysis, struct scope *scope, struct producer *producer, int detour);

static struct binding *find_own(const struct scope *scope, const char *name)
{
    return table_find(&scope->bindings, name, strlen(name));
}

static struct binding *bind(struct analysis *analysis, struct scope *scope, const char *name)
{
    NEED(analysis, !find_own(scope, name), "it defines '%.150s' twice", name);
    struct binding *binding = analysis_allocate(analysis, sizeof *binding);
    binding->scope = scope;
    analysis_add(analysis, &scope->bindings, name, strlen(name), binding);
    return binding;
}

static void note_declarations(struct scope *scope, Onnx__Declaration *const *declarations, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct binding *binding = find_own(scope, text_or_empty(declarations[i]->name));
        const Onnx__Type *type = declarations[i]->type;
        if (binding && type && type->tensor && type->tensor->shape)
            binding->declared = type->tensor->shape;
    }
}

struct scope *scope_open(struct analysis *analysis, const Onnx__Graph *graph, struct scope *outer)
{
    struct scope *scope = analysis_allocate(analysis, sizeof *scope);
    *scope = (struct scope){
        .graph = graph, .outer = outer, .nesting = outer ? outer->nesting + 1 : 0, .path = analysis->path};
    scope->producers = analysis_allocate(analysis, graph->n_nodes * sizeof *scope->producers);
    for (size_t i = 0; i < graph->n_initializers; i++)
        bind(analysis, scope, text_or_empty(graph->initializers[i]->name))->initializer =
            graph->initializers[i];
    for (size_t i = 0; i < graph->n_nodes; i++) {
        const Onnx__Node *node = scope->producers[i].node = graph->nodes[i];
        for (size_t output = 0; output < node->n_outputs; output++)
            if (node->outputs[output][0])
                bind(analysis, scope, node->outputs[output])->producer = &scope->producers[i];
    }
    note_declarations(scope, graph->intermediates, graph->n_intermediates);
    note_declarations(scope, graph->outputs, graph->n_outputs);
    return scope;
}

void scope_define(struct analysis *analysis, struct scope *scope, const char *name, const struct value *value)
{
    bind(analysis, scope, name)->value = value;
}

/* The runtime believes a declared size, and may replace the Shape of that tensor with a constant. */
static void check_declaration(struct analysis *analysis, const struct binding *binding, const char *name)
{
    const Onnx__Shape *declared = binding->declared;
    for (int axis = 0; declared && axis < binding->value->rank && (size_t)axis < declared->n_dims; axis++)
        if (!dimension_is_shared(&binding->value->dims[axis]) && declared->dims[axis]->has_size &&
            declared->dims[axis]->size >= 0)
            analysis_end(analysis, REMEDY_EXPORT_DYNAMIC,
                         "reads '%.150s', whose dimension %d is declared to be %" PRId64, name, axis,
                         declared->dims[axis]->size);
}

static const struct value *look_up(struct analysis *analysis, struct scope *scope, const char *name,
                                   int detour)
{
    struct binding *binding = NULL;
    for (; scope && !binding; scope = scope->outer)
        binding = find_own(scope, name);
    NEED(analysis, binding, "reads '%.150s', which is not a tensor that is always there", name);
    if (!binding->value && binding->initializer)
        binding->value = constant_read(analysis, binding->initializer);
    if (!binding->value)
        visit(analysis, binding->scope, binding->producer, detour + 1);
    NEED(analysis, binding->value, "is part of a cycle");
    check_declaration(analysis, binding, name);
    return binding->value;
}

static void walk(struct analysis *analysis, struct scope *scope, int detour)
{
    for (size_t i = 0; i < scope->graph->n_nodes; i++)
        visit(analysis, scope, &scope->producers[i], detour);
}

/* Assumptions that are made in it apply only when `is_taken`. */
static const struct value **walk_branch(struct analysis *analysis, struct scope *outer,
                                        const struct node *node, const char *name,
                                        const struct term *is_taken, int detour)
{
    const Onnx__Attribute *attribute = node_attribute(node, name);
    ProtobufCAllocator allocator = pool_allocator(&analysis->pool);
    NEED(analysis, outer->nesting < MAX_NESTING, "is nested too deeply");
    NEED(analysis, attribute && attribute->n_graph == 1, "lacks its %s", name);
    const Onnx__Graph *graph = onnx__graph__unpack(&allocator, attribute->graph->len, attribute->graph->data);
    NEED(analysis, graph && graph->n_outputs == node->output_count, "has a %s that cannot be read", name);
    analysis->path = is_taken->is_opaque ? outer->path : term_min(analysis, outer->path, is_taken);
    struct scope *scope = scope_open(analysis, graph, outer);
    walk(analysis, scope, detour);
    const struct value **outputs = analysis_allocate(analysis, graph->n_outputs * sizeof *outputs);
    for (size_t i = 0; i < graph->n_outputs; i++)
        outputs[i] = look_up(analysis, scope, text_or_empty(graph->outputs[i]->name), detour);
    analysis->path = outer->path;
    return outputs;
}

static void visit_if(struct analysis *analysis, struct scope *scope, struct node *node, int detour)
{
    const struct term *condition = branches_condition(analysis, node);
    const struct value **then = NULL, **otherwise = NULL;
    if (!term_is(condition, 0))
        then = walk_branch(analysis, scope, node, "then_branch", condition, detour);
    if (!term_is(condition, 1))
        otherwise = walk_branch(analysis, scope, node, "else_branch", term_not(analysis, condition), detour);
    for (size_t i = 0; i < node->output_count; i++)
        node->outputs[i] =
            branches_join(analysis, condition, then ? then[i] : NULL, otherwise ? otherwise[i] : NULL);
}

/* Shape and Size read no element, and nor does CastLike of its second input. */
static void inherit(const struct node *node)
{
    size_t read = node_is(node, "Shape") || node_is(node, "Size") ? 0
                  : node_is(node, "CastLike")                     ? 1
                                                                  : node->input_count;
    bool follows_data = false, has_data_mask = false;
    for (size_t i = 0; i < read; i++) {
        follows_data |= node->inputs[i] && node->inputs[i]->follows_data;
        has_data_mask |= node->inputs[i] && node->inputs[i]->has_data_mask;
    }
    /* An output may be one of the inputs. Marking that too errs on the safe side. */
    for (size_t i = 0; i < node->output_count; i++) {
        struct value *output = (struct value *)node->outputs[i];
        if (output) {
            output->follows_data |= follows_data;
            output->has_data_mask |= has_data_mask;
        }
    }
}

static void bind_outputs(struct analysis *analysis, struct scope *scope, const struct node *node)
{
    for (size_t i = 0; i < node->output_count; i++) {
        if (!node->proto->outputs[i][0])
            continue;
        NEED(analysis, node->outputs[i], "has no rule for its output %zu", i);
        find_own(scope, node->proto->outputs[i])->value = node->outputs[i];
        analysis->largest_row = fmax(analysis->largest_row, value_sample_row(node->outputs[i]));
        analysis->relates_positions |= mask_levels_relate_positions(node->outputs[i]);
    }
}

static void visit(struct analysis *analysis, struct scope *scope, struct producer *producer, int detour)
{
    const Onnx__Node *proto = producer->node, *caller = analysis->node;
    const struct term *callers_path = analysis->path;
    if (producer->is_started)
        return;
    producer->is_started = true;
    analysis->node = proto;
    analysis->path = scope->path;
    NEED(analysis, detour < MAX_DETOUR, "comes too long after the nodes that use it");
    struct node node = {.proto = proto, .input_count = proto->n_inputs, .output_count = proto->n_outputs};
    node.inputs = analysis_allocate(analysis, node.input_count * sizeof *node.inputs);
    node.outputs =
        analysis_allocate(analysis, MAX(node.output_count, LEAST_OUTPUT_ROOM) * sizeof *node.outputs);
    for (size_t i = 0; i < node.input_count; i++)
        node.inputs[i] = proto->inputs[i][0] ? look_up(analysis, scope, proto->inputs[i], detour) : NULL;
    if (rules_is_standard(proto, "If"))
        visit_if(analysis, scope, &node, detour);
    else
        rules_apply(analysis, &node);
    inherit(&node);
    bind_outputs(analysis, scope, &node);
    analysis->node = caller;
    analysis->path = callers_path;
}

void scope_walk(struct analysis *analysis, struct scope *scope)
{
    walk(analysis, scope, 0);
}

const struct value *scope_result(struct analysis *analysis, struct scope *scope, const char *name)
{
    const struct binding *binding = find_own(scope, name);
    analysis->node = binding && binding->producer ? binding->producer->node : NULL;
    if (!binding)
        return NULL;
    return binding->initializer ? constant_read(analysis, binding->initializer) : binding->value;
}
