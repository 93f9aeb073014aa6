#include "tools/gateway/upload.h"

#include "shared/util/clock.h"
#include "shared/util/parse.h"
#include "tools/gateway/header_cache.h"
#include "tools/gateway/input_alloc.h"
#include "tools/gateway/peers.h"
#include "tools/gateway/settings.h"
#include "tools/gateway/upstream.h"

#define LONGEST_LAG (100 * MILLISECOND)

static struct list direct = {&direct, &direct};

imux_status upload_begin(struct exchange *exchange, imux_error *error)
{
    struct inference *inference = inference_of(exchange);
    const char *size = exchange_header(exchange, JSON_SIZE_HEADER);
    inference->json_size = -1;
    if (!size || parse_number(size, 0, settings.max_body, &inference->json_size, error) == IMUX_OK)
        return IMUX_OK;
    error_add_context(error, JSON_SIZE_HEADER);
    return IMUX_INVALID_ARGUMENT;
}

/* The JSON has arrived, and no more. */
static imux_status try_to_go_direct(struct inference *inference, imux_error *error)
{
    const struct exchange *exchange = &inference->exchange;
    struct request *request = &inference->request;
    if (exchange->coding != CODING_IDENTITY || exchange->body.size > LIGHT_SIZE || !upstream_is_up())
        return IMUX_OK;
    TRY(header_cache_parse(bytes_span(&exchange->body), request, error));
    if (exchange->declared_size)
        TRY(request_check_binary_size(request, exchange->declared_size - exchange->body.size, error));
    inference->is_direct = !request->has_arrays && input_alloc_try(inference);
    if (inference->is_direct)
        list_append(&direct, &inference->link);
    else
        request_free(request);
    return IMUX_OK;
}

/* What goes beyond the last input is only counted. */
static void stream(struct inference *inference, struct span piece)
{
    const struct request *request = &inference->request;
    size_t start = inference->streamed, end = inference->streamed += piece.size;
    for (size_t i = 0; i < request->input_count; i++) {
        size_t offset = request->sources[i].offset;
        size_t from = MAX(start, offset), to = MIN(end, offset + request->inputs[i].size);
        if (from < to)
            memcpy((char *)request->inputs[i].data + (from - offset), piece.data + (from - start), to - from);
    }
}

imux_status upload_take(struct exchange *exchange, struct span piece, imux_error *error)
{
    struct inference *inference = inference_of(exchange);
    int64_t missing = inference->json_size - (int64_t)exchange->body.size;
    if (missing > 0 && (size_t)missing <= piece.size) {
        bytes_add(&exchange->body, piece.data, (size_t)missing);
        piece = (struct span){piece.data + missing, piece.size - (size_t)missing};
        TRY(bytes_check(&exchange->body, error));
        TRY(try_to_go_direct(inference, error));
    }
    if (inference->is_direct)
        stream(inference, piece);
    else
        bytes_add(&exchange->body, piece.data, piece.size);
    return bytes_check(&exchange->body, error);
}

imux_status upload_finish(struct inference *inference, imux_error *error)
{
    inference_dequeue(inference);
    return inference->is_direct ? request_check_binary_size(&inference->request, inference->streamed, error)
                                : IMUX_OK;
}

static imux_status move_out(struct inference *inference, imux_error *error)
{
    struct request *request = &inference->request;
    struct bytes *body = &inference->exchange.body;
    if (inference->streamed > request->binary_size)
        return request_check_binary_size(request, inference->streamed, error);
    for (size_t i = 0; i < request->input_count && request->sources[i].offset < inference->streamed; i++)
        bytes_add(body, request->inputs[i].data,
                  MIN(request->inputs[i].size, inference->streamed - request->sources[i].offset));
    inference->is_direct = false;
    inference_dequeue(inference);
    input_alloc_release(inference);
    request_free(request);
    return bytes_check(body, error);
}

void uploads_tick(void)
{
    imux_error error;
    if (!input_alloc_has_waiters())
        return;
    list_for_each(struct inference, inference, &direct, link)
        if (peer_of(inference->exchange.connection)->lag > LONGEST_LAG &&
            move_out(inference, &error) != IMUX_OK)
            exchange_fail(&inference->exchange, &error);
}
