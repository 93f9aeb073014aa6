#include "tools/gateway/infer_route.h"

#include <inttypes.h>
#include <stdlib.h>

#include "shared/util/clock.h"
#include "tools/gateway/dispatch.h"
#include "tools/gateway/input_alloc.h"
#include "tools/gateway/protocol/response.h"
#include "tools/gateway/upload.h"
#include "tools/gateway/upstream.h"

static struct span binary_part(const struct inference *inference)
{
    struct span body = bytes_span(&inference->exchange.body);
    size_t json_size = inference->json_size < 0 ? body.size : (size_t)inference->json_size;
    return (struct span){body.data + json_size, body.size - json_size};
}

static imux_status describe(imux_client *client, void *context, imux_error *error)
{
    struct inference *inference = context;
    return imux_describe(client, inference->exchange.route.model, 0, &inference->signature, error);
}

static imux_status decode(struct exchange *exchange, imux_error *error)
{
    struct inference *inference = inference_of(exchange);
    TRY(exchange_expand(exchange, error));
    struct span body = bytes_span(&exchange->body);
    if (inference->json_size == 0) {
        TRY(upstream_ask(describe, inference, error));
        return request_for_bare_body(inference->signature, body.size, &inference->request, error);
    }
    if (inference->json_size > (int64_t)body.size)
        return error_set(error, IMUX_INVALID_ARGUMENT,
                         JSON_SIZE_HEADER " is %" PRId64 ", but the body has %zu bytes", inference->json_size,
                         body.size);
    size_t binary_size = binary_part(inference).size;
    TRY(request_parse((struct span){body.data, body.size - binary_size}, &inference->request, error));
    return request_check_binary_size(&inference->request, binary_size, error);
}

static size_t size_of_outputs(const struct inference *inference, bool are_binary)
{
    size_t size = 0;
    for (size_t i = 0; i < inference->result->output_count; i++)
        size += inference->request.is_binary[i] == are_binary ? inference->result->outputs[i].size : 0;
    return size;
}

/* Small outputs are copied, so that the whole answer takes one system call. */
static imux_status attach_outputs(struct inference *inference, struct answer *answer, imux_error *error)
{
    const imux_result *result = inference->result;
    if (size_of_outputs(inference, true) > 2 * LIGHT_SIZE) {
        if (!(answer->parts = malloc((1 + result->output_count) * sizeof *answer->parts)))
            return error_from_errno(error, "cannot allocate the answer");
        answer->parts[answer->part_count++] = (struct iovec){answer->body.data, answer->body.size};
    }
    size_t json_size = answer->body.size;
    for (size_t i = 0; i < result->output_count; i++) {
        if (!inference->request.is_binary[i])
            continue;
        answer->json_size = json_size;
        answer->type = "application/octet-stream";
        if (answer->parts)
            answer->parts[answer->part_count++] =
                (struct iovec){result->outputs[i].data, result->outputs[i].size};
        else
            bytes_add(&answer->body, result->outputs[i].data, result->outputs[i].size);
    }
    return bytes_check(&answer->body, error);
}

static imux_status encode(struct exchange *exchange, imux_error *error)
{
    struct inference *inference = inference_of(exchange);
    TRY(response_write(&exchange->answer.body, exchange->route.model, &inference->request, inference->result,
                       error));
    TRY(attach_outputs(inference, &exchange->answer, error));
    return exchange_compress(exchange, error);
}

static void deliver(struct exchange *exchange)
{
    if (!exchange->answer.parts)
        dispatch_release_result(inference_of(exchange));
    exchange_succeed(exchange);
}

static void answer_with_result(struct inference *inference)
{
    bool compresses = inference->exchange.accepted_coding != CODING_IDENTITY;
    size_t work = size_of_outputs(inference, false) + (compresses ? size_of_outputs(inference, true) : 0);
    input_alloc_release(inference);
    /* A byte of a tensor becomes about four of text. */
    exchange_run(&inference->exchange, 4 * work > LIGHT_SIZE ? EFFORT_HEAVY : EFFORT_LIGHT, encode, deliver);
}

static void dispatch(struct exchange *exchange)
{
    bytes_free(&exchange->body);
    dispatch_start(inference_of(exchange), answer_with_result);
}

static imux_status fill(struct exchange *exchange, imux_error *error)
{
    struct inference *inference = inference_of(exchange);
    return request_fill(&inference->request, binary_part(inference), error);
}

static void fill_inputs(struct inference *inference)
{
    struct exchange *exchange = &inference->exchange;
    exchange_run(exchange, exchange->body.size > LIGHT_SIZE ? EFFORT_HEAVY : EFFORT_LIGHT, fill, dispatch);
}

static void allocate_inputs(struct exchange *exchange)
{
    input_alloc_start(inference_of(exchange), fill_inputs);
}

static void decode_or_dispatch(struct exchange *exchange)
{
    struct inference *inference = inference_of(exchange);
    /* Deflate expands at most about a thousandfold. */
    size_t light_size = exchange->coding == CODING_IDENTITY ? LIGHT_SIZE : LIGHT_SIZE / 64;
    if (inference->is_direct)
        dispatch(exchange);
    else
        exchange_run(exchange,
                     inference->json_size == 0          ? EFFORT_BLOCKING
                     : exchange->body.size > light_size ? EFFORT_HEAVY
                                                        : EFFORT_LIGHT,
                     decode, allocate_inputs);
}

/* With no model ready, the broker itself has the better words for this request. */
static imux_status reach_broker(struct exchange *exchange, imux_error *error)
{
    (void)exchange;
    imux_status status = upstream_is_up() ? IMUX_OK : upstream_probe(error);
    return status == IMUX_INVALID_STATE ? IMUX_OK : status;
}

static void start(struct exchange *exchange)
{
    struct inference *inference = inference_of(exchange);
    imux_error error;
    inference->arrival = clock_now();
    if (upload_finish(inference, &error) != IMUX_OK)
        exchange_fail(exchange, &error);
    else if (upstream_is_up())
        decode_or_dispatch(exchange);
    else
        exchange_run(exchange, EFFORT_BLOCKING, reach_broker, decode_or_dispatch);
}

static void stop(struct exchange *exchange)
{
    struct inference *inference = inference_of(exchange);
    inference_dequeue(inference);
    dispatch_withdraw(inference);
    dispatch_release_result(inference);
    input_alloc_release(inference);
    request_free(&inference->request);
    imux_free(inference->signature);
    inference->signature = NULL;
}

const struct exchange_kind infer_route_kind = {sizeof(struct inference), upload_begin, upload_take, start,
                                               stop};
