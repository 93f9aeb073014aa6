/* Turns a call's Python arguments into an imux_request. */
#pragma once

#include "client/python/native/connection.h"

/* It is large, so draft_begin initializes only what it must. */
struct draft {
    imux_request request;
    imux_tensor inputs[IMUX_MAX_TENSORS];
    imux_link links[IMUX_MAX_TENSORS];
    const char *outputs[IMUX_MAX_TENSORS];
    PyObject *held[4 * IMUX_MAX_TENSORS + 2]; /* what the request points into, safe from other threads */
    size_t held_count;
};

/* Fill in the request's settings after this, and in the end release the draft. */
void draft_begin(struct draft *draft);

/*
 * `converter` is a dict from input names to type numbers. Its method `convert` turns any other value than an
 * array of that type into one, into a Tensor, or into a link: a tuple of a Ticket and its output's name.
 * `outputs` may be None.
 */
bool draft_compose(struct draft *draft, struct connection *connection, PyObject *model, PyObject *converter,
                   PyObject *inputs, PyObject *outputs);

void draft_release(struct draft *draft);
