/* Requests whose inputs are outputs of the client's earlier ones. Part of the core. */
#pragma once

#include "broker/core/request.h"

/* Reads a request's links, and takes the outputs that are there already. Sets `*must_wait` if a source is
 * deferred. */
imux_status chain_read(struct request *request, size_t count, struct wire_reader *reader, bool *must_wait,
                       imux_error *error);

/* Binds the links that are resolved to the request's inputs, and reserves the others' inputs. */
imux_status chain_bind(struct request *request, imux_error *error);

/* Hands a finished source's output to the request that waited for it. */
imux_status chain_resolve(struct link *link, const struct request *source, imux_error *error);

/* Stops waiting. */
void chain_unlink(struct request *request);
