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
    const char *completion = wire_find_completion(client->arena.base, slot, &size);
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

static imux_status take_output(struct request *request, const char *input, uint32_t slot, const char *output,
                               imux_error *error)
{
    imux_tensor tensor;
    struct wire_place place;
    TRY(error_within(find_output(request->client, slot, output, &tensor, &place, error), error, "input '%s'",
                     input));
    tensor.name = input;
    TRY(client_locate(request->client, &tensor, place.offset, error));
    const struct loaded_model *model = request->job.queue->model;
    return signature_bind_input(&model->signature, model->scalars, &tensor, 0, request->inputs, error);
}

/* `*own_name` is the signature's copy, which outlasts the record. */
static imux_status find_wanted(const struct request *source, const char *name, const char **own_name,
                               imux_error *error)
{
    const imux_signature *signature = &source->job.queue->model->signature;
    for (size_t i = 0; i < source->job.work.wanted_count; i++) {
        *own_name = signature->outputs[source->wanted[i]].name;
        if (strcmp(*own_name, name) == 0)
            return IMUX_OK;
    }
    return no_such_output(name, error);
}

static imux_status await_output(struct request *request, const char *input, struct request *source,
                                const char *output, imux_error *error)
{
    size_t index;
    TRY(signature_reserve_input(&request->job.queue->model->signature, input, request->inputs, &index,
                                error));
    TRY(error_within(find_wanted(source, output, &output, error), error, "input '%s'", input));
    struct link *link = &request->links[request->link_count++];
    *link = (struct link){.request = request, .input = (uint32_t)index, .output = output};
    list_append(&source->dependents, &link->link);
    request->unresolved++;
    return IMUX_OK;
}

imux_status chain_link(struct request *request, const char *input, uint32_t slot, const char *output,
                       imux_error *error)
{
    struct client *client = request->client;
    if (slot >= client->window.sequencer.capacity || slot == request->slot)
        return error_set(error, IMUX_INVALID_ARGUMENT,
                         "input '%s' links to slot %u, which is no earlier request's", input, slot);
    struct request *source = &client->window.requests[slot];
    return list_is_linked(&source->link) ? await_output(request, input, source, output, error)
                                         : take_output(request, input, slot, output, error);
}

imux_status chain_resolve(struct link *link, const struct request *source, imux_error *error)
{
    struct request *request = link->request;
    const char *name = request->inputs[link->input].name;
    list_remove(&link->link);
    request->unresolved--;
    request->inputs[link->input].name = NULL;
    return take_output(request, name, source->slot, link->output, error);
}

void chain_unlink(struct request *request)
{
    for (uint32_t i = 0; i < request->link_count; i++)
        if (list_is_linked(&request->links[i].link))
            list_remove(&request->links[i].link);
    request->link_count = request->unresolved = 0;
}
