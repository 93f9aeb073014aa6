/* Turns a call's Python arguments into an imux_request. */
#pragma once

#include "client/python/native/connection.h"

enum { FEW_INPUTS = 64 };

#define HELD_FOR(inputs) (4 * (inputs) + 2)

/* It is large, so request_builder_begin initializes only what it must. */
struct request_builder {
    imux_request request;
    imux_tensor *inputs;
    PyObject **held; /* what the request points into, safe from other threads */
    size_t held_count, input_capacity;
    imux_link links[IMUX_MAX_TENSORS];
    const char *outputs[IMUX_MAX_TENSORS];
    /* More inputs than these go to the heap, since a thread's stack may be small. */
    imux_tensor few_inputs[FEW_INPUTS];
    PyObject *few_held[HELD_FOR(FEW_INPUTS)];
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
