#include "tools/gateway/exchange.h"

#include <stdlib.h>

#include "tools/gateway/protocol/quoting.h"
#include "tools/gateway/settings.h"
#include "tools/gateway/statuses.h"

struct exchange *exchange_create(const struct exchange_kind *kind, struct MHD_Connection *connection)
{
    struct exchange *exchange = calloc(1, kind->size);
    if (exchange) {
        exchange->kind = kind;
        exchange->connection = connection;
        exchange->references = 1;
    }
    return exchange;
}

static void clear_answer(struct answer *answer)
{
    bytes_free(&answer->body);
    free(answer->parts);
    *answer = (struct answer){.parts = NULL};
}

static void stop(struct exchange *exchange)
{
    if (exchange->kind->stop)
        exchange->kind->stop(exchange);
    bytes_free(&exchange->body);
    clear_answer(&exchange->answer);
}

void exchange_release(struct exchange *exchange)
{
    if (--exchange->references > 0)
        return;
    stop(exchange);
    free(exchange);
}

const char *exchange_header(const struct exchange *exchange, const char *name)
{
    return MHD_lookup_connection_value(exchange->connection, MHD_HEADER_KIND, name);
}

static void conclude(struct exchange *exchange, unsigned status)
{
    exchange->answer.status = status;
    exchange->is_answered = true;
    if (exchange->resume)
        exchange->resume(exchange->connection);
    exchange->resume = NULL;
}

void exchange_succeed(struct exchange *exchange)
{
    conclude(exchange, MHD_HTTP_OK);
}

void exchange_fail_with(struct exchange *exchange, unsigned status, const char *message)
{
    json_t *document = json_pack("{ss}", "error", message);
    stop(exchange);
    quoting_write_document(&exchange->answer.body, document);
    conclude(exchange, status);
}

void exchange_fail(struct exchange *exchange, const imux_error *error)
{
    exchange_fail_with(exchange, statuses_translate(error->status), error->message);
}

/* A job cannot be stopped, so then it takes another call. */
void exchange_abandon(struct exchange *exchange)
{
    if (!exchange->is_in_job && !exchange->is_answered)
        exchange_fail_with(exchange, statuses_translate(IMUX_CANCELLED), "the caller has hung up");
}

static void take_step(struct job *job)
{
    struct exchange *exchange = CONTAINER_OF(job, struct exchange, job);
    exchange->outcome.status = exchange->step(exchange, &exchange->outcome);
}

static void run_continuation(struct exchange *exchange)
{
    if (exchange->outcome.status != IMUX_OK)
        exchange_fail(exchange, &exchange->outcome);
    else if (exchange->connection)
        exchange->continuation(exchange);
}

static void end_job(struct job *job)
{
    struct exchange *exchange = CONTAINER_OF(job, struct exchange, job);
    exchange->is_in_job = false;
    run_continuation(exchange);
    exchange_release(exchange);
}

void exchange_run(struct exchange *exchange, enum effort effort, exchange_step *step,
                  exchange_continuation *continuation)
{
    exchange->step = step;
    exchange->continuation = continuation;
    exchange->job = (struct job){.work = take_step, .done = end_job, .is_heavy = effort == EFFORT_HEAVY};
    if (effort == EFFORT_LIGHT) {
        take_step(&exchange->job);
    } else if (jobs_start(&exchange->job, &exchange->outcome) == IMUX_OK) {
        exchange->is_in_job = true;
        exchange->references++;
        return;
    }
    run_continuation(exchange);
}

imux_status exchange_expand(struct exchange *exchange, imux_error *error)
{
    if (exchange->coding == CODING_IDENTITY)
        return IMUX_OK;
    struct bytes packed = exchange->body;
    exchange->body = (struct bytes){.data = NULL};
    imux_status status =
        coding_expand(bytes_span(&packed), (size_t)settings.max_body, &exchange->body, error);
    bytes_free(&packed);
    return status;
}

imux_status exchange_compress(struct exchange *exchange, imux_error *error)
{
    struct answer *answer = &exchange->answer;
    if (exchange->accepted_coding == CODING_IDENTITY || answer->body.size == 0)
        return IMUX_OK;
    struct answer packed = {
        .type = answer->type, .json_size = answer->json_size, .coding = exchange->accepted_coding};
    struct iovec whole = {answer->body.data, answer->body.size};
    imux_status status = coding_compress(packed.coding, answer->parts ? answer->parts : &whole,
                                         answer->parts ? answer->part_count : 1, &packed.body, error);
    clear_answer(answer);
    *answer = packed;
    return status;
}
