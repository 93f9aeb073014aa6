#include "tools/gateway/metadata_routes.h"

#include "tools/gateway/peers.h"
#include "tools/gateway/protocol/metadata.h"
#include "tools/gateway/protocol/quoting.h"
#include "tools/gateway/stats.h"
#include "tools/gateway/upstream.h"

static imux_status answer_with(struct exchange *exchange, json_t *document, imux_error *error)
{
    if (!quoting_write_document(&exchange->answer.body, document))
        return error_set(error, IMUX_EXECUTION_FAILED, "cannot write the answer: a name is not UTF-8");
    return bytes_check(&exchange->answer.body, error);
}

static imux_status inspect(imux_client *client, const struct route *route, struct model *model,
                           imux_error *error)
{
    model->name = route->model;
    TRY(imux_inspect(client, model->name, 0, &model->info, error));
    return route_check_version(route, model->info.version, error);
}

static imux_status ask_about_model(imux_client *client, void *context, imux_error *error)
{
    struct exchange *exchange = context;
    enum endpoint endpoint = exchange->route.endpoint;
    struct model model;
    TRY(inspect(client, &exchange->route, &model, error));
    if (endpoint == ENDPOINT_MODEL_READY && !model.info.is_ready)
        return error_set(error, IMUX_INVALID_STATE, "model '%s' is not ready", model.name);
    if (endpoint == ENDPOINT_MODEL_READY)
        return answer_with(exchange, json_pack("{ss sb}", "name", model.name, "ready", true), error);
    TRY(imux_describe(client, model.name, 0, &model.signature, error));
    json_t *document = endpoint == ENDPOINT_MODEL ? metadata_of_model(&model) : metadata_config(&model);
    imux_free(model.signature);
    return answer_with(exchange, document, error);
}

static imux_status read_filter(struct exchange *exchange, bool *only_ready, imux_error *error)
{
    struct span body = bytes_span(&exchange->body);
    json_t *filter = body.size ? json_loadb(body.data, body.size, 0, NULL) : json_object();
    bool is_valid = json_is_object(filter);
    *only_ready = json_is_true(json_object_get(filter, "ready"));
    json_decref(filter);
    return is_valid
               ? IMUX_OK
               : error_set(error, IMUX_INVALID_ARGUMENT, "the body must be empty, or a plain JSON object");
}

static imux_status ask_for_index(imux_client *client, void *exchange, imux_error *error)
{
    bool only_ready;
    const char **names;
    TRY(read_filter(exchange, &only_ready, error));
    TRY(imux_models(client, 0, &names, error));
    json_t *index = json_array();
    imux_status status = IMUX_OK;
    for (const char **name = names; *name && status == IMUX_OK; name++) {
        struct model model = {.name = *name};
        status = imux_inspect(client, *name, 0, &model.info, error);
        if (status == IMUX_OK && (model.info.is_ready || !only_ready))
            json_array_append_new(index, metadata_index_entry(&model));
        /* It was unloaded meanwhile. */
        status = status == IMUX_NOT_FOUND ? IMUX_OK : status;
    }
    imux_free(names);
    if (status == IMUX_OK)
        status = answer_with(exchange, json_incref(index), error);
    json_decref(index);
    return status;
}

static imux_status write_answer(struct exchange *exchange, imux_error *error)
{
    json_t *statistics;
    switch (exchange->route.endpoint) {
    case ENDPOINT_LIVE:
        return answer_with(exchange, json_pack("{sb}", "live", true), error);
    case ENDPOINT_READY:
        TRY(upstream_probe(error));
        return answer_with(exchange, json_pack("{sb}", "ready", true), error);
    case ENDPOINT_SERVER:
        return answer_with(exchange, metadata_of_server(stats_are_offered()), error);
    case ENDPOINT_METRICS:
        return stats_add_brokers_metrics(&exchange->answer.body, error);
    case ENDPOINT_STATISTICS:
        TRY(stats_fetch_statistics(&exchange->route, &statistics, error));
        return answer_with(exchange, statistics, error);
    case ENDPOINT_INDEX:
        return upstream_ask(ask_for_index, exchange, error);
    default:
        return upstream_ask(ask_about_model, exchange, error);
    }
}

static imux_status respond(struct exchange *exchange, imux_error *error)
{
    TRY(write_answer(exchange, error));
    return exchange->answer.body.size > LIGHT_SIZE ? exchange_compress(exchange, error) : IMUX_OK;
}

static imux_status take(struct exchange *exchange, struct span piece, imux_error *error)
{
    if (exchange->received > KIB)
        return error_set(error, IMUX_OUT_OF_MEMORY, "this path takes a body of at most %zu bytes", KIB);
    bytes_add(&exchange->body, piece.data, piece.size);
    return bytes_check(&exchange->body, error);
}

static void start(struct exchange *exchange)
{
    enum endpoint endpoint = exchange->route.endpoint;
    if (endpoint == ENDPOINT_METRICS)
        stats_write_own_metrics(&exchange->answer);
    if (peers_are_draining() && (endpoint == ENDPOINT_READY || endpoint == ENDPOINT_MODEL_READY))
        exchange_fail_with(exchange, MHD_HTTP_SERVICE_UNAVAILABLE, "the gateway is shutting down");
    else
        exchange_run(exchange, endpoint == ENDPOINT_LIVE ? EFFORT_LIGHT : EFFORT_BLOCKING, respond,
                     exchange_succeed);
}

const struct exchange_kind metadata_routes_kind = {
    .size = sizeof(struct exchange), .take = take, .start = start};
