/* Walks a graph and the branches of its If nodes, and applies each node's rule once. */
#pragma once

#include "broker/backends/onnx/proof/value.h"

/* The names of one graph. */
struct scope;

/* `outer` is NULL for the model's own graph. */
struct scope *scope_open(struct analysis *analysis, const Onnx__Graph *graph, struct scope *outer);

void scope_define(struct analysis *analysis, struct scope *scope, const char *name,
                  const struct value *value);

void scope_walk(struct analysis *analysis, struct scope *scope);

/* After the walk. NULL if there is no such name. The node that made it is blamed for any later failure. */
const struct value *scope_result(struct analysis *analysis, struct scope *scope, const char *name);
