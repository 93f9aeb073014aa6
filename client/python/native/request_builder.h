/* Turns a call's Python arguments into an imux_request. */
#pragma once

#include "client/python/native/connection.h"

/* It is large, so request_builder_begin initializes only what it must. */
struct request_builder {
    imux_request request;
    imux_tensor inputs[IMUX_MAX_TENSORS];
    imux_link links[IMUX_MAX_TENSORS];
    const char *outputs[IMUX_MAX_TENSORS];
    PyObject *held[4 * IMUX_MAX_TENSORS + 2]; /* what the request points into, safe from other threads */
    size_t held_count;
};

/* Fill in the request's settings after this, and in the end release the builder. */
void request_builder_begin(struct request_builder *builder);

/*
 * `converter` is a dict from input names to type numbers. Its method `convert` turns any other value than an
 * array of that type into one, into a Tensor, or into a link: a tuple of a PendingRequest and its output's
 * name. `outputs` may be None.
 */
bool request_builder_compose(struct request_builder *builder, struct connection *connection, PyObject *model,
                             PyObject *converter, PyObject *inputs, PyObject *outputs);

void request_builder_release(struct request_builder *builder);
