#include "broker/core/request.h"

#include <inttypes.h>
#include <stdlib.h>

#include "broker/core/access.h"
#include "broker/core/chain.h"
#include "broker/core/loans.h"
#include "broker/executor/signature.h"

#include "shared/util/error.h"

/* Larger tables belong to models with so many inputs that allocating is the least of a request's costs. */
#define LARGEST_KEPT_TABLE (32 * KIB)

static imux_status bind_lent_input(struct request *request, imux_tensor *tensor, struct wire_place place,
                                   imux_error *error)
{
    const struct loaded_model *model = request->job.queue->model;
    const struct region *region;
    size_t index;
    TRY(loans_locate(request->client, tensor, place, &region, error));
    TRY(signature_reserve_input(model, tensor->name, request->inputs, &index, error));
    request->inputs[index].name = NULL;
    TRY(signature_bind_input(model, tensor, index, request->inputs, error));
    request->loans[request->loan_count++] = (struct loan_use){region, request->inputs[index].name};
    return IMUX_OK;
}

static imux_status bind_inputs(struct request *request, const imux_signature *signature, size_t count,
                               struct wire_reader *reader, imux_error *error)
{
    signature_clear_inputs(signature, request->inputs);

    for (size_t i = 0; i < count; i++) {
        imux_tensor tensor;
        struct wire_place place;
        wire_get_tensor(reader, &tensor, &place);
        if (place.buffer && tensor.size) {
            TRY(bind_lent_input(request, &tensor, place, error));
        } else {
            TRY(client_locate(request->client, &tensor, place.offset, error));
            TRY(signature_bind_input(request->job.queue->model, &tensor, i, request->inputs, error));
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

static imux_memory choose_output_memory(struct client *client, const struct loaded_model *model,
                                        uint16_t asked)
{
    if (asked != WIRE_MODEL_MEMORY)
        return asked;
    return model->signature.memory == IMUX_DEVICE && client_lease(client, NULL) == IMUX_OK ? IMUX_DEVICE
                                                                                           : IMUX_HOST;
}

static imux_status check_version(const struct request *request, uint64_t asked, imux_error *error)
{
    uint64_t number = version_of(request->job.queue)->number;
    if (asked != 0 && asked != number)
        return error_set(error, IMUX_NOT_FOUND, "it is at version %" PRIu64 ", not %" PRIu64, number, asked);
    return IMUX_OK;
}

static void refer_to(struct request *request, struct model_version *version)
{
    request->job.queue = &version->queue;
    request->stats.model_version = version->number;
    version->references++;
}

static imux_status make_tables(struct request *request, const imux_signature *signature, imux_error *error)
{
    size_t inputs = signature->input_count;
    TRY(dynamic_array_reserve(&request->tables,
                              inputs * (sizeof(imux_tensor) + sizeof(struct loan_use)) +
                                  signature->output_count * sizeof(uint32_t),
                              error));
    request->inputs = request->tables.bytes;
    request->loans = (void *)(request->inputs + inputs);
    request->wanted = (void *)(request->loans + inputs);
    return IMUX_OK;
}

static imux_status bind_all(struct request *request, const struct wire_submit *submit,
                            struct wire_reader *reader, imux_error *error)
{
    const struct loaded_model *model = request->job.queue->model;
    TRY(make_tables(request, &model->signature, error));
    request->job.work =
        (struct work){.inputs = request->inputs,
                      .wanted = request->wanted,
                      .pins = &request->client->pins,
                      .preferred = choose_output_memory(request->client, model, submit->output_memory),
                      .allocator = &request->client->outputs.allocator};
    TRY(bind_inputs(request, &model->signature, submit->input_count, reader, error));
    TRY(bind_outputs(request, &model->signature, submit->output_count, reader, error));
    TRY(chain_bind(request, error));
    return signature_require_inputs(&model->signature, request->inputs, error);
}

static void skip_tensors(const struct wire_submit *submit, struct wire_reader *reader)
{
    imux_tensor tensor;
    for (size_t i = 0; i < submit->input_count && !reader->broken; i++)
        wire_get_tensor(reader, &tensor, &(struct wire_place){0});
    for (size_t i = 0; i < submit->output_count && !reader->broken; i++)
        wire_get_string(reader, IMUX_MAX_NAME);
}

static imux_status defer(struct request *request, const struct wire_submit *submit,
                         const struct wire_reader *tensors, imux_error *error)
{
    struct model *model = version_of(request->job.queue)->model;
    if (!(request->record = malloc(tensors->left + 1)))
        return error_from_errno(error, "cannot keep the request until its model is loaded");
    memcpy(request->record, tensors->next, request->record_size = tensors->left);
    request->submit = *submit;
    request->job.work.aborted = IMUX_OK;
    list_append(&model->deferred, &request->deferred_link);
    model->deferred_count++;
    return IMUX_OK;
}

/* Returns the record, for the caller to free. */
static char *end_deferral(struct request *request)
{
    char *record = request->record;
    request->record = NULL;
    list_remove(&request->deferred_link);
    version_of(request->job.queue)->model->deferred_count--;
    return record;
}

imux_status request_read(struct request *request, const struct model_table *models,
                         const struct wire_submit *submit, struct wire_reader *reader, imux_error *error)
{
    const char *name = wire_get_string(reader, IMUX_MAX_NAME);
    struct model_version *current;
    request->loan_count = 0;
    TRY(access_check_model(models, &request->client->identity, name, error));
    TRY(model_table_find_version(models, name, &current, error));
    refer_to(request, current);
    TRY(check_version(request, submit->model_version, error));
    bool must_wait = current->state != VERSION_LOADED;
    if (!must_wait && submit->link_count == 0)
        return bind_all(request, submit, reader, error);
    struct wire_reader tensors = *reader;
    skip_tensors(submit, reader);
    TRY(chain_read(request, submit->link_count, reader, &must_wait, error));
    return must_wait ? defer(request, submit, &tensors, error) : bind_all(request, submit, &tensors, error);
}

imux_status request_bind_deferred(struct request *request, imux_error *error)
{
    char *record = end_deferral(request);
    imux_status status = check_version(request, request->submit.model_version, error);
    if (status == IMUX_OK)
        status = bind_all(request, &request->submit,
                          &(struct wire_reader){record, request->record_size, false}, error);
    free(record);
    return status;
}

void request_follow_model(struct request *request)
{
    struct model_version *former = version_of(request->job.queue);
    former->references--;
    refer_to(request, former->model->current);
}

static void free_if_larger(struct dynamic_array *array, size_t size)
{
    if (array->capacity <= size)
        return;
    free(array->bytes);
    *array = (struct dynamic_array){NULL, 0};
}

void request_tidy(struct request *request)
{
    if (request_is_deferred(request))
        free(end_deferral(request));
    free_if_larger(&request->tables, LARGEST_KEPT_TABLE);
    free_if_larger(&request->links, LARGEST_KEPT_TABLE);
}

void request_destroy(struct request *request)
{
    free_if_larger(&request->tables, 0);
    free_if_larger(&request->links, 0);
}
