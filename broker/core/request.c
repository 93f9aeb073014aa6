#include "broker/core/request.h"

#include <inttypes.h>

#include "broker/core/access.h"
#include "broker/core/chain.h"
#include "broker/core/loans.h"
#include "broker/executor/signature.h"
#include "broker/executor/weights.h"
#include "shared/util/error.h"

/* A shorter run loses less to a spinning client than that client would by sleeping. */
#define WORTH_A_NAP (25 * MICROSECOND)

static imux_status bind_lent_input(struct request *request, imux_tensor *tensor, struct wire_place place,
                                   imux_error *error)
{
    const imux_signature *signature = &request->job.queue->model->signature;
    const struct region *region;
    size_t index;
    TRY(loans_locate(request->client, tensor, place, &region, error));
    TRY(signature_find_input(signature, tensor->name, &index, error));
    TRY(signature_bind_input(signature, tensor, index, request->inputs, error));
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
            TRY(signature_bind_input(signature, &tensor, i, request->inputs, error));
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

static imux_status bind_model(struct request *request, const struct scheduler *scheduler, const char *name,
                              uint64_t version, imux_error *error)
{
    TRY(access_check_model(scheduler, &request->client->identity, name, error));
    TRY(scheduler_find(scheduler, name, &request->job.queue, error));
    struct version_queue *queue = request->job.queue;
    queue->references++;
    request->stats.model_version = queue->version;
    if (version != 0 && version != queue->version)
        return error_set(error, IMUX_NOT_FOUND, "it is at version %" PRIu64 ", not %" PRIu64, queue->version,
                         version);
    return IMUX_OK;
}

imux_status request_bind(struct request *request, const struct scheduler *scheduler,
                         const struct wire_submit *submit, struct wire_reader *reader, imux_error *error)
{
    TRY(bind_model(request, scheduler, wire_get_string(reader, IMUX_MAX_NAME), submit->model_version, error));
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

/* A body starts with its own size, which seal_body fills in. */
static struct wire_writer body_writer(const struct request *request)
{
    char *body = request->client->arena.base + wire_body_offset(request->slot);
    return (struct wire_writer){body, WIRE_MAX_RECORD, sizeof(uint32_t)};
}

static void seal_body(const struct request *request, struct wire_writer *writer)
{
    wire_put(writer, &request->stats, sizeof request->stats);
    memcpy(writer->bytes, &(uint32_t){(uint32_t)writer->size}, sizeof(uint32_t));
}

void request_write_failure(struct request *request, const imux_error *error)
{
    struct wire_writer writer = body_writer(request);
    imux_error told = *error;
    if (request->job.queue)
        error_add_context(&told, "model '%s'", request->job.queue->model->config->name);
    wire_put_failure(&writer, &told);
    seal_body(request, &writer);
    request->has_succeeded = false;
    request->failure = error->status;
}

static const char *abort_text(imux_status reason)
{
    switch (reason) {
    case IMUX_DEADLINE_EXCEEDED:
        return "the request's deadline has passed";
    case IMUX_TIMEOUT:
        return "the request ran for longer than the model's hang_seconds";
    case IMUX_REPLACED:
        return "a newer request has taken this one's place";
    default:
        return "the request was cancelled";
    }
}

/* IMUX_TIMEOUT is kept for a caller that stops waiting. */
void request_write_abort(struct request *request, imux_status reason)
{
    imux_error error;
    error_write(&error, reason == IMUX_TIMEOUT ? IMUX_DEADLINE_EXCEEDED : reason, "%s", abort_text(reason));
    request_write_failure(request, &error);
}

static void write_outputs(const struct request *request, const struct instance *instance)
{
    struct wire_writer writer = body_writer(request);
    wire_put_success(&writer);
    wire_put_u32(&writer, (uint32_t)request->job.work.wanted_count);
    for (size_t i = 0; i < request->job.work.wanted_count; i++) {
        uint32_t index = request->wanted[i];
        struct wire_place place =
            outputs_give(&request->client->outputs, &instance->allocations[index].allocation);
        wire_put_tensor(&writer, &instance->outputs[index].tensor, place);
    }
    seal_body(request, &writer);
}

static void note_times(struct request *request, struct instance *instance)
{
    struct wire_completion_stats *stats = &request->stats;
    const struct stopwatch *watch = &instance->stopwatch;
    stats->weights_version = weights_version(instance->model);
    stats->queued = (uint64_t)MAX(watch->started - request->admitted, 0);
    stats->running = (uint64_t)watch->running;
    stats->fills_cores = instance->model->is_parallel && instance->model->signature.memory == IMUX_HOST &&
                         watch->running > WORTH_A_NAP;
    stats->copying = (uint64_t)(instance_now(instance) - watch->started - watch->running);
}

void request_conclude(struct work *work, struct instance *instance, imux_error *failure)
{
    struct request *request = request_of(work);
    imux_status aborted = work->aborted;
    imux_error damage;
    bool is_damaged = loans_check(request, &damage) != IMUX_OK;
    note_times(request, instance);
    request->has_succeeded = !failure && !aborted && !is_damaged;
    if (request->has_succeeded)
        write_outputs(request, instance);
    else if (aborted)
        request_write_abort(request, aborted);
    else
        request_write_failure(request, is_damaged ? &damage : failure);
    if (!request->has_succeeded && !failure)
        instance_discard(instance);
}
