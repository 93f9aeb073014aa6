/*
 * A prepared model is the runtime's optimized graph, with its weights laid out as its kernels read them, in
 * an entry of the cache. Sessions map those weights, so they share one copy, and have nothing left to
 * optimize.
 */
#pragma once

#include "broker/backends/onnx/provider.h"
#include "broker/cache/cache.h"

/* The names of its files. The last is the user's graph, for the proof. */
#define PREPARED_MODEL "model.onnx"
#define PREPARED_WEIGHTS "weights"
#define PREPARED_GRAPH "graph.onnx"

/* Whether this runtime can prepare the model. */
bool onnx_prepared_is_possible(const struct onnx_options *options);

/* Finds the entry, or makes it. IMUX_INVALID_ARGUMENT may also mean that the runtime cannot write it. */
imux_status onnx_prepared_open(struct cache_entry *entry, const struct onnx_options *options,
                               imux_error *error);

imux_status onnx_prepared_open_session(const struct cache_entry *entry, const struct onnx_options *options,
                                       OrtSession **session, imux_error *error);
