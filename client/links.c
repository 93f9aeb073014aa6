#include "client/links.h"

#include <string.h>

#include "client/buffer.h"
#include "shared/util/error.h"

static imux_status attach_finished(struct pending_request *pending, const imux_link *link,
                                   const struct pending_request *source, imux_error *error)
{
    const imux_error *outcome = &source->result.error;
    if (outcome->status == IMUX_BROKER_LOST)
        return error_set(error, IMUX_STATE_LOST, "its source request was lost with the broker");
    if (outcome->status != IMUX_OK)
        return error_pass_down(error, outcome);
    const imux_tensor *output = imux_output(&source->result, link->output);
    if (!output)
        return error_set(error, IMUX_NOT_FOUND, "its source request has no output '%s'", link->output);
    if (output->buffer && output->buffer->connection->is_inherited)
        return error_set(error, IMUX_NOT_FOUND, "its source request was made before the fork");
    if (output->buffer && output->buffer->connection != pending->client->connection)
        return error_set(error, IMUX_STATE_LOST, "its source request was made before the broker restarted");
    imux_tensor *placed = (imux_tensor *)pending->inputs.bytes + pending->input_count++;
    *placed = *output;
    placed->name = link->input;
    if (placed->buffer)
        placed->buffer->references++;
    return IMUX_OK;
}

static imux_status attach(struct pending_request *pending, const imux_link *link, imux_error *error)
{
    struct pending_request *source = pending_request_find(pending->client, link->request);
    if (!source)
        return error_set(error, IMUX_NOT_FOUND, "its source request is unknown, or its result was released");
    if (source->allocator.allocate)
        return error_set(error, IMUX_INVALID_ARGUMENT,
                         "its source request gives its outputs to an allocator");
    if (source->has_ended || source->result.error.status != IMUX_OK)
        return attach_finished(pending, link, source, error);
    source->references++;
    struct pending_link *added = (struct pending_link *)pending->links.bytes + pending->link_count++;
    added->link = link;
    added->source = source;
    stpcpy(added->output, link->output);
    return IMUX_OK;
}

imux_status links_attach(struct pending_request *pending, const imux_request *request, imux_error *error)
{
    TRY(dynamic_array_reserve(&pending->links, request->link_count * sizeof(struct pending_link), error));
    for (size_t i = 0; i < request->link_count; i++) {
        TRY(error_within(attach(pending, &request->links[i], error), error, "model '%s': input '%s'",
                         request->model, request->links[i].input));
    }
    return IMUX_OK;
}
