#include "broker/core/completion.h"

#include "shared/util/error.h"

/* A body starts with its own size, which seal_body fills in. */
static struct wire_writer body_writer(const struct request *request)
{
    char *body = request->client->arena.head + wire_body_offset(request->slot);
    return (struct wire_writer){body, WIRE_MAX_RECORD, sizeof(uint32_t)};
}

static void seal_body(const struct request *request, struct wire_writer *writer)
{
    wire_put(writer, &request->stats, sizeof request->stats);
    memcpy(writer->bytes, &(uint32_t){(uint32_t)writer->size}, sizeof(uint32_t));
}

void completion_write_failure(struct request *request, const imux_error *error)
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
void completion_write_abort(struct request *request, imux_status reason)
{
    imux_error error;
    error_write(&error, reason == IMUX_TIMEOUT ? IMUX_DEADLINE_EXCEEDED : reason, "%s", abort_text(reason));
    completion_write_failure(request, &error);
}

void completion_write_success(struct request *request, const struct instance *instance)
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
    request->has_succeeded = true;
}
