#include "tools/gateway/inquiry.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "shared/clock.h"
#include "tools/common/metrics.h"
#include "tools/gateway/dispatch.h"
#include "tools/gateway/protocol/metadata.h"
#include "tools/gateway/protocol/quoting.h"
#include "tools/gateway/settings.h"
#include "tools/gateway/statuses.h"
#include "tools/gateway/upstream.h"

enum { METRICS_TIMEOUT_MS = 3000 };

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
    if (route->version && route->version != model->info.version)
        return error_set(error, IMUX_NOT_FOUND, "model '%s' is at version %" PRIu64 ", not %" PRIu64,
                         model->name, model->info.version, route->version);
    return IMUX_OK;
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

static void write_gauge(struct bytes *out, const char *name, const char *help, size_t value)
{
    char text[512];
    snprintf(text, sizeof text, "# HELP %s %s\n# TYPE %s gauge\n%s %zu\n", name, help, name, name, value);
    bytes_add_text(out, text);
}

static void write_own_metrics(struct answer *answer)
{
    answer->type = METRICS_CONTENT_TYPE;
    statuses_write_metrics(&answer->body);
    write_gauge(&answer->body, "infermux_gateway_connections", "Open HTTP connections.", peers_count());
    write_gauge(&answer->body, "infermux_gateway_requests_in_flight", "Requests that the broker has.",
                dispatch_in_flight());
    write_gauge(&answer->body, "infermux_gateway_requests_waiting",
                "Requests that wait for room in the window or an arena.", inferences_waiting());
}

/* One at a time, so that remote callers cannot crowd out the broker's administrators. */
static imux_status fetch_in_turn(char **text, imux_error *error)
{
    static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
    int64_t deadline = clock_deadline(METRICS_TIMEOUT_MS);
    pthread_mutex_lock(&turn);
    imux_status status = metrics_fetch(settings.socket, MAX(clock_ms_until(deadline), 1), text, error);
    pthread_mutex_unlock(&turn);
    return status;
}

/* The gateway's own series matter most when the broker's cannot be had. */
static imux_status add_brokers_metrics(struct bytes *out, imux_error *error)
{
    char *text;
    imux_error failure;
    bool is_fetched = fetch_in_turn(&text, &failure) == IMUX_OK;
    write_gauge(out, "infermux_gateway_has_broker_metrics", "1 if the broker's series follow.", is_fetched);
    if (is_fetched) {
        bytes_add_text(out, text);
        free(text);
    } else {
        bytes_add_text(out, "# The broker's are missing: ");
        bytes_add_text(out, failure.message);
        bytes_add_text(out, "\n");
    }
    return bytes_check(out, error);
}

static imux_status write_answer(struct exchange *exchange, imux_error *error)
{
    switch (exchange->route.endpoint) {
    case ENDPOINT_LIVE:
        return answer_with(exchange, json_pack("{sb}", "live", true), error);
    case ENDPOINT_READY:
        TRY(upstream_probe(error));
        return answer_with(exchange, json_pack("{sb}", "ready", true), error);
    case ENDPOINT_SERVER:
        return answer_with(exchange, metadata_of_server(), error);
    case ENDPOINT_METRICS:
        return add_brokers_metrics(&exchange->answer.body, error);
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
    bool is_local = endpoint == ENDPOINT_LIVE || endpoint == ENDPOINT_SERVER;
    if (endpoint == ENDPOINT_METRICS)
        write_own_metrics(&exchange->answer);
    if (peers_are_draining() && (endpoint == ENDPOINT_READY || endpoint == ENDPOINT_MODEL_READY))
        exchange_fail_with(exchange, MHD_HTTP_SERVICE_UNAVAILABLE, "the gateway is shutting down");
    else
        exchange_run(exchange, is_local ? EFFORT_LIGHT : EFFORT_BLOCKING, respond, exchange_succeed);
}

const struct exchange_kind inquiry_kind = {.size = sizeof(struct exchange), .take = take, .start = start};
