/* Requests whose inputs are outputs of the client's earlier ones. Part of the core. */
#pragma once

#include "broker/core/request.h"

/* Binds `input` to an output of the request in `slot`: at once if that has finished, else in chain_resolve.
 */
imux_status chain_link(struct request *request, const char *input, uint32_t slot, const char *output,
                       imux_error *error);

/* Hands a finished source's output to the request that waited for it. */
imux_status chain_resolve(struct link *link, const struct request *source, imux_error *error);

/* Stops waiting. */
void chain_unlink(struct request *request);
