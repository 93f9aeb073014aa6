#include "broker/core/request.h"

#include <inttypes.h>

#include "broker/core/access.h"
#include "broker/core/chain.h"
#include "broker/core/loans.h"
#include "broker/executor/signature.h"

#include "shared/util/error.h"

static imux_status bind_lent_input(struct request *request, imux_tensor *tensor, struct wire_place place,
                                   imux_error *error)
{
    const imux_signature *signature = &request->job.queue->model->signature;
    const struct region *region;
    size_t index;
    TRY(loans_locate(request->client, tensor, place, &region, error));
    TRY(signature_find_input(signature, tensor->name, &index, error));
    TRY(signature_bind_input(signature, request->job.queue->model->scalars, tensor, index, request->inputs,
                             error));
    request->loans[request->loan_count++] = (struct loan_use){region, signature->inputs[index].name};
    return IMUX_OK;
}

static imux_status bind_inputs(struct request *request, const imux_signature *signature, size_t count,
                               struct wire_reader *reader, imux_error *error)
{
    signature_clear_inputs(signature, request->inputs);
    request->loan_count = 0;
    for (size_t i = 0; i < count; i++) {
        imux_tensor tensor;
        struct wire_place place;
        wire_get_tensor(reader, &tensor, &place);
        if (place.buffer && tensor.size) {
            TRY(bind_lent_input(request, &tensor, place, error));
        } else {
            TRY(client_locate(request->client, &tensor, place.offset, error));
            TRY(signature_bind_input(signature, request->job.queue->model->scalars, &tensor, i,
                                     request->inputs, error));
        }
    }
    return IMUX_OK;
}

static imux_status bind_outputs(struct request *request, const imux_signature *signature, size_t count,
                                struct wire_reader *reader, imux_error *error)
{
    for (size_t i = 0; i < count; i++)
        TRY(signature_want_output(signature, wire_get_string(reader, IMUX_MAX_NAME), request->wanted, i,
                                  error));
    request->job.work.wanted_count = count ? count : signature_want_all(signature, request->wanted);
    return IMUX_OK;
}

static imux_status bind_links(struct request *request, size_t count, struct wire_reader *reader,
                              imux_error *error)
{
    for (size_t i = 0; i < count; i++) {
        const char *input = wire_get_string(reader, IMUX_MAX_NAME);
        uint32_t slot = wire_get_u32(reader);
        TRY(chain_link(request, input, slot, wire_get_string(reader, IMUX_MAX_NAME), error));
    }
    return IMUX_OK;
}

static imux_memory choose_output_memory(struct client *client, const struct loaded_model *model,
                                        uint16_t asked)
{
    if (asked != WIRE_MODEL_MEMORY)
        return asked;
    return model->signature.memory == IMUX_DEVICE && client_lease(client, NULL) == IMUX_OK ? IMUX_DEVICE
                                                                                           : IMUX_HOST;
}

static imux_status bind_model(struct request *request, const struct model_table *models, const char *name,
                              uint64_t version, imux_error *error)
{
    struct model_version *current;
    TRY(access_check_model(models, &request->client->identity, name, error));
    TRY(model_table_find_version(models, name, &current, error));
    request->job.queue = &current->queue;
    current->references++;
    request->stats.model_version = current->number;
    if (version != 0 && version != current->number)
        return error_set(error, IMUX_NOT_FOUND, "it is at version %" PRIu64 ", not %" PRIu64, current->number,
                         version);
    return IMUX_OK;
}

imux_status request_bind(struct request *request, const struct model_table *models,
                         const struct wire_submit *submit, struct wire_reader *reader, imux_error *error)
{
    TRY(bind_model(request, models, wire_get_string(reader, IMUX_MAX_NAME), submit->model_version, error));
    const struct loaded_model *model = request->job.queue->model;
    request->job.work =
        (struct work){.inputs = request->inputs,
                      .wanted = request->wanted,
                      .pins = &request->client->pins,
                      .preferred = choose_output_memory(request->client, model, submit->output_memory),
                      .allocator = &request->client->outputs.allocator};
    TRY(bind_inputs(request, &model->signature, submit->input_count, reader, error));
    TRY(bind_outputs(request, &model->signature, submit->output_count, reader, error));
    TRY(bind_links(request, submit->link_count, reader, error));
    return signature_require_inputs(&model->signature, request->inputs, error);
}
