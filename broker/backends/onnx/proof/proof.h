/*
 * Proves from an ONNX graph that batching, and padding, cannot change a request's result. The claim is
 * f(concat(a, b)) == concat(f(a), f(b)), and that a request which fails alone makes its batch fail.
 * docs/internals/proof.md explains the method. It takes time linear in the graph.
 */
#pragma once

#include "broker/backends/batch_layout.h"

struct onnx_graph;

/* NULL, with the reason, if it cannot be read. */
struct onnx_graph *onnx_graph_parse(const void *bytes, size_t size, struct refusal *refusal);

/* Accepts NULL. */
void onnx_graph_free(struct onnx_graph *graph);

/* Finds the layout's row axes and its conditions for batching. */
bool onnx_prove_rows(const struct onnx_graph *graph, const imux_signature *signature,
                     struct batch_layout *layout, struct refusal *refusal);

/*
 * The rows are proven, and the layout has its padded axes and its mask. Finds how outputs are trimmed, and
 * the conditions for padding.
 */
bool onnx_prove_padding(const struct onnx_graph *graph, const imux_signature *signature,
                        struct batch_layout *layout, struct refusal *refusal);
