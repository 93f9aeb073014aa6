#include "broker/transport/calls.h"

#include <stdlib.h>

#include "broker/core/access.h"
#include "broker/models/json_text.h"
#include "shared/util/error.h"
#include "shared/util/text.h"

typedef void put_function(struct wire_writer *writer, const void *context);

static void put_reply(struct wire_writer *writer, const struct call *call, put_function *put,
                      const void *context)
{
    if (call->error.status != IMUX_OK) {
        wire_put_failure(writer, &call->error);
        return;
    }
    wire_put_success(writer);
    if (context)
        put(writer, context);
}

static imux_status write_reply(struct call *call, put_function *put, const void *context)
{
    struct wire_writer measure = {0};
    char *body;
    put_reply(&measure, call, put, context);
    if (!(call->reply = pipe_reply_create(call->later.request_id, measure.size, &body)))
        return error_set(&call->error, IMUX_OUT_OF_MEMORY, "no memory for the reply");
    put_reply(&(struct wire_writer){body, measure.size, 0}, call, put, context);
    return IMUX_OK;
}

static void put_text(struct wire_writer *writer, const void *text)
{
    wire_put_string(writer, text);
}

struct listing {
    const struct model_table *table;
    const struct identity *asker;
};

static void put_names(struct wire_writer *writer, const void *context)
{
    const struct listing *listing = context;
    const struct model_table *table = listing->table;
    uint32_t count = 0;
    for (size_t i = 0; i < table->count; i++)
        count += access_may_see(table->models[i], listing->asker);
    wire_put_u32(writer, count);
    for (size_t i = 0; i < table->count; i++)
        if (access_may_see(table->models[i], listing->asker))
            wire_put_string(writer, table->models[i]->name);
}

static void put_signature(struct wire_writer *writer, const void *described)
{
    const imux_signature *signature = described;
    wire_put_u32(writer, signature->memory);
    wire_put_u32(writer, (uint32_t)signature->input_count);
    wire_put_u32(writer, (uint32_t)signature->output_count);
    for (size_t i = 0; i < signature->input_count; i++)
        wire_put_spec(writer, &signature->inputs[i]);
    for (size_t i = 0; i < signature->output_count; i++)
        wire_put_spec(writer, &signature->outputs[i]);
}

static void put_signature_and_metadata(struct wire_writer *writer, const void *described)
{
    const struct loaded_model *model = described;
    put_signature(writer, &model->signature);
    wire_put_u32(writer, (uint32_t)model->metadata_count);
    for (size_t i = 0; i < model->metadata_count; i++) {
        wire_put_string(writer, model->metadata[i].key);
        wire_put_string(writer, model->metadata[i].value);
    }
}

static void put_info(struct wire_writer *writer, const void *info)
{
    wire_put(writer, info, sizeof(struct wire_model_info));
}

static void put_lease(struct wire_writer *writer, const void *lease)
{
    wire_put(writer, lease, sizeof(struct wire_lease));
}

static imux_status describe(struct call *call, struct core *core, const char *name, imux_error *error)
{
    struct model_version *version;
    TRY(access_check_model(&core->models, &call->client->identity, name, error));
    TRY(model_table_find_version(&core->models, name, &version, error));
    if (!version->loaded.record) {
        TRY(error_within(core_want_model(core, version->model, clock_now(), error), error, "model '%s'",
                         name));
        return error_set(error, IMUX_WOULD_BLOCK, "model '%s' is being loaded", name);
    }
    return call->number == WIRE_WITH_METADATA
               ? write_reply(call, put_signature_and_metadata, &version->loaded)
               : write_reply(call, put_signature, &version->loaded.signature);
}

static imux_status inspect(struct call *call, const struct core *core, const char *name, imux_error *error)
{
    struct model *model;
    struct wire_model_info info = {.window = call->client->window.sequencer.capacity};
    TRY(access_check_model(&core->models, &call->client->identity, name, error));
    TRY(model_table_find(&core->models, name, &model, error));
    const struct model_version *version = model->current;
    if (version) {
        info.version = version->number;
        info.max_batch = version->loaded.batching.max_rows;
        info.is_ready =
            core->state == BROKER_OPERATIONAL && model_check_enabled(model, clock_now(), NULL) == IMUX_OK;
        text_escape(info.backend, sizeof info.backend, version->loaded.backend.name);
    }
    return write_reply(call, put_info, &info);
}

static imux_status lease(struct call *call, imux_error *error)
{
    struct wire_lease given = {0};
    TRY(client_export_lease(call->client, &given, error));
    return write_reply(call, put_lease, &given);
}

static const char *read_argument(struct call *call)
{
    if (call->type == WIRE_ADMIN)
        return wire_get_string(&call->arguments, WIRE_MAX_COMMAND);
    bool takes_name = call->type == WIRE_DESCRIBE || call->type == WIRE_INSPECT;
    return takes_name ? wire_get_string(&call->arguments, IMUX_MAX_NAME) : "";
}

static imux_status answer(struct call *call, const struct admin *admin, imux_error *error)
{
    const char *argument = read_argument(call);
    if (!wire_finished(&call->arguments))
        return error_set(error, IMUX_PROTOCOL_ERROR, "the client sent a malformed call");
    if (call->type == WIRE_ADMIN && call->client)
        TRY(access_check_admin(&call->client->identity, error));
    if (call->type == WIRE_ADMIN)
        return commands_run(admin, argument, &call->later, &call->answer, error);
    if (!call->client)
        return error_set(error, IMUX_INVALID_STATE, "an admin connection can only ask for reports");
    switch (call->type) {
    case WIRE_LIST:
        return write_reply(call, put_names, &(struct listing){&admin->core->models, &call->client->identity});
    case WIRE_DESCRIBE:
        return describe(call, &admin->engine->core, argument, error);
    case WIRE_INSPECT:
        return inspect(call, admin->core, argument, error);
    case WIRE_LEASE:
        return lease(call, error);
    default:
        return error_set(error, IMUX_PROTOCOL_ERROR, "the client sent a record of unknown type %u",
                         call->type);
    }
}

void call_answer(struct call *call, const struct admin *admin)
{
    call->error.status = answer(call, admin, &call->error);
}

static void write_plain_reply(struct call *call)
{
    char *json = NULL;
    json_t *report = admin_finish(call->answer);
    if (call->type == WIRE_ADMIN && call->error.status == IMUX_OK &&
        !(json = json_text(report, JSON_COMPACT | JSON_REAL_PRECISION(9))))
        error_write(&call->error, IMUX_OUT_OF_MEMORY, "no memory for the report");
    json_decref(report);
    write_reply(call, put_text, json);
    free(json);
}

struct pipe_reply *call_encode_reply(struct call *call)
{
    if (!call->reply)
        write_plain_reply(call);
    return call->reply;
}
