/* Inputs that are outputs of the client's earlier requests. */
#pragma once

#include "client/pending_request.h"

/*
 * A finished request's output becomes an ordinary input, read in place. Any other goes to the pending
 * request's `links`, and keeps its source's outputs alive. The record must be sent before the lock is let go
 * of.
 */
imux_status links_attach(struct pending_request *pending, const imux_request *request, imux_error *error);
