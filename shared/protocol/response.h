/*
 * The response allocator's contract: one request's outputs, each allocated once through an imux_allocator and
 * released once. The broker runs it over a client's arenas, and the library over the user's own callbacks.
 */
#pragma once

#include "shared/abi/public_types.h"

struct response_output {
    imux_allocation allocation;
    bool allocated;
};

struct response {
    const imux_allocator *allocator;
    struct response_output *outputs;
    size_t count;
    bool aborted;
};

/* The caller keeps `allocator` and `outputs` until the response is released or its outputs are given away. */
void response_start(struct response *response, const imux_allocator *allocator,
                    struct response_output *outputs, size_t count);

/*
 * Fills in `outputs[index].allocation`. A failure aborts the response: further calls fail too, and the other
 * outputs stay valid, for whoever is still writing them, until response_release. `error` is not NULL.
 */
imux_status response_allocate(struct response *response, size_t index, const imux_allocation_request *request,
                              imux_error *error);

/* Releases what is allocated. The outputs may then be allocated again, unless the response was aborted. */
void response_release(struct response *response);

/* IMUX_UNAVAILABLE if the allocator takes no queries. `*memory` changes only on success. */
imux_status response_query(const imux_allocator *allocator, const imux_allocation_request *request,
                           imux_memory *memory, imux_error *error);
