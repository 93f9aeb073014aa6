#include "broker/core/chain.h"

#include "broker/executor/signature.h"
#include "shared/util/error.h"
#include "shared/util/tensor.h"

static imux_status no_such_output(const char *name, imux_error *error)
{
    return error_set(error, IMUX_NOT_FOUND, "its source request has no output '%s'", name);
}

/*
 * The only record of a finished request is its completion, which the client can write. That is no worse than
 * the client naming the same place itself, so it is checked in the same way.
 */
static imux_status find_output(struct client *client, uint32_t slot, const char *name, imux_tensor *output,
                               struct wire_place *place, imux_error *error)
{
    size_t size;
    const char *completion = wire_find_completion(client->arena.head, slot, &size);
    struct wire_reader reader = {memcpy(client->linked_completion, completion, size), size, false};
    imux_error outcome;
    if (error_adopt(&outcome, wire_get_outcome(&reader, &outcome)) != IMUX_OK)
        return error_known_failure(error_pass_down(error, &outcome));
    for (uint32_t count = wire_get_u32(&reader); count > 0 && !reader.broken; count--) {
        wire_get_tensor(&reader, output, place);
        if (!reader.broken && strcmp(output->name, name) == 0)
            return IMUX_OK;
    }
    return no_such_output(name, error);
}

static imux_status take_output(struct link *link, uint32_t slot, imux_error *error)
{
    struct client *client = link->request->client;
    struct wire_place place;
    TRY(error_within(find_output(client, slot, link->output, &link->tensor, &place, error), error,
                     "input '%s'", link->input));
    link->tensor.name = link->input;
    return client_locate(client, &link->tensor, place.offset, error);
}

static imux_status read_link(struct link *link, struct wire_reader *reader, bool *must_wait,
                             imux_error *error)
{
    struct request *request = link->request;
    const struct client_window *window = &request->client->window;
    stpcpy(link->input, wire_get_string(reader, IMUX_MAX_NAME));
    uint32_t slot = wire_get_u32(reader);
    stpcpy(link->output, wire_get_string(reader, IMUX_MAX_NAME));
    if (slot >= window->sequencer.capacity || slot == request->slot)
        return error_set(error, IMUX_INVALID_ARGUMENT,
                         "input '%s' links to slot %u, which is no earlier request's", link->input, slot);
    struct request *source = &window->requests[slot];
    if (!list_is_linked(&source->link))
        return take_output(link, slot, error);
    *must_wait |= request_is_deferred(source);
    list_append(&source->dependents, &link->link);
    request->unresolved++;
    return IMUX_OK;
}

imux_status chain_read(struct request *request, size_t count, struct wire_reader *reader, bool *must_wait,
                       imux_error *error)
{
    if (count > IMUX_MAX_TENSORS)
        return error_set(error, IMUX_INVALID_ARGUMENT, "%zu links are above the limit of %d", count,
                         IMUX_MAX_TENSORS);
    TRY(dynamic_array_reserve(&request->links, count * sizeof(struct link), error));
    while (request->link_count < count) {
        struct link *link = (struct link *)request->links.bytes + request->link_count++;
        link->link = (struct list){NULL, NULL};
        link->request = request;
        TRY(read_link(link, reader, must_wait, error));
    }
    return IMUX_OK;
}

imux_status chain_bind(struct request *request, imux_error *error)
{
    const struct loaded_model *model = request->job.queue->model;
    struct link *links = request->links.bytes;
    for (uint32_t i = 0; i < request->link_count; i++)
        TRY(list_is_linked(&links[i].link)
                ? signature_reserve_input(model, links[i].input, request->inputs, &links[i].index, error)
                : signature_bind_input(model, &links[i].tensor, 0, request->inputs, error));
    return IMUX_OK;
}

imux_status chain_resolve(struct link *link, const struct request *source, imux_error *error)
{
    struct request *request = link->request;
    list_remove(&link->link);
    request->unresolved--;
    TRY(take_output(link, source->slot, error));
    if (request_is_deferred(request))
        return IMUX_OK;
    request->inputs[link->index].name = NULL;
    return signature_bind_input(request->job.queue->model, &link->tensor, link->index, request->inputs,
                                error);
}

void chain_unlink(struct request *request)
{
    for (uint32_t i = 0; i < request->link_count; i++)
        list_remove_if_linked(&((struct link *)request->links.bytes)[i].link);
    request->link_count = request->unresolved = 0;
}
