#include "tools/gateway/dispatch.h"

#include "shared/util/clock.h"
#include "tools/gateway/model_queues.h"
#include "tools/gateway/settings.h"
#include "tools/gateway/upstream.h"

/* An output that finds no room is made again, after a pause that triples. */
enum { MOST_ATTEMPTS = 6 };
#define FIRST_PAUSE (20 * MILLISECOND)

/* While requests are in flight, the broker is asked this often for a sign of life. */
#define PROBE_PERIOD SECOND
/* The broker ends a late request itself, with better words, unless it is frozen. */
#define DEADLINE_GRACE (100 * MILLISECOND)

/* libmicrohttpd's name for it differs between releases. */
enum { UNPROCESSABLE = 422 };

static room_attempt try_to_submit;
static struct model_queues waiters = MODEL_QUEUES(waiters, try_to_submit, "window");
static struct list running = {&running, &running}, retrying = {&retrying, &retrying};
static struct list withdrawn = {&withdrawn, &withdrawn}; /* cancelled, and still in flight */
static size_t in_flight, results_held;
static uint64_t releases, reruns;

static imux_status submit(struct inference *inference, imux_ticket *ticket, imux_error *error)
{
    const struct request *asked = &inference->request;
    int64_t deadline = inference_deadline(inference);
    imux_request request = inference_room_request(inference, ticket);
    request.model_version = inference->exchange.route.version;
    request.inputs = asked->inputs;
    request.input_count = asked->input_count;
    request.outputs = asked->outputs;
    request.output_count = asked->output_count;
    request.user = inference;
    if (deadline != NEVER)
        request.deadline_us = (uint64_t)MAX((deadline - clock_now()) / MICROSECOND, 1);
    TRY(upstream_check(error));
    imux_status status = imux_submit(upstream_client(), &request, &inference->id, error);
    /* A refusal without a ticket means that the broker is stuck. */
    if (status == IMUX_WOULD_BLOCK && !*ticket)
        status = IMUX_UNAVAILABLE;
    upstream_note(status, error);
    return status;
}

static bool try_to_submit(struct inference *inference, imux_ticket *ticket)
{
    imux_error error;
    imux_status status = submit(inference, ticket, &error);
    if (status == IMUX_WOULD_BLOCK)
        return false;
    inference_dequeue(inference);
    if (status != IMUX_OK) {
        exchange_fail(&inference->exchange, &error);
        return true;
    }
    list_append(&running, &inference->link);
    inference->exchange.references++;
    reruns += inference->attempts++ > 0;
    inference->releases = releases;
    in_flight++;
    return true;
}

void dispatch_start(struct inference *inference, inference_stage *next_stage)
{
    inference->next_stage = next_stage;
    model_queues_enter(&waiters, inference);
}

void dispatch_withdraw(struct inference *inference)
{
    if (!inference->id)
        return;
    imux_cancel(upstream_client(), inference->id, NULL);
    list_append(&withdrawn, &inference->link);
}

void dispatch_release_result(struct inference *inference)
{
    if (!inference->result)
        return;
    imux_result_release(inference->result);
    inference->result = NULL;
    results_held--;
    releases++;
}

static bool may_fit_later(const struct inference *inference)
{
    bool had_competition = in_flight || results_held || releases != inference->releases;
    return had_competition && inference->attempts < MOST_ATTEMPTS;
}

/* The model and its version were found, so the request named an input or output that it does not have. */
static bool lacks_only_a_tensor(const struct inference *inference, const imux_result *result)
{
    uint64_t version = inference->exchange.route.version;
    return result->model_version && (!version || version == result->model_version);
}

static void handle_failure(struct inference *inference, const imux_result *result)
{
    const imux_error *error = &result->error;
    if (error->status == IMUX_OUT_OF_MEMORY && may_fit_later(inference)) {
        inference_enqueue(inference, &retrying);
        inference->pause = inference->pause ? 3 * inference->pause : FIRST_PAUSE;
    } else if (error->status == IMUX_OUT_OF_MEMORY) {
        exchange_fail_with(&inference->exchange, MHD_HTTP_INSUFFICIENT_STORAGE, error->message);
    } else if (error->status == IMUX_QUARANTINED) {
        /* A balancer would take a 503 to the next broker, and crash that one too. */
        exchange_fail_with(&inference->exchange, UNPROCESSABLE, error->message);
    } else if (error->status == IMUX_NOT_FOUND && lacks_only_a_tensor(inference, result)) {
        exchange_fail_with(&inference->exchange, MHD_HTTP_BAD_REQUEST, error->message);
    } else {
        exchange_fail(&inference->exchange, error);
    }
}

static void receive(imux_result *result)
{
    struct inference *inference = result->user;
    struct exchange *exchange = &inference->exchange;
    inference->id = 0;
    in_flight--;
    inference_dequeue(inference);
    /* A broker that names the model's version is still there, and has lost only a runner. */
    if ((result->error.status == IMUX_BROKER_LOST && !result->model_version) ||
        result->error.status == IMUX_EVICTED)
        upstream_note(result->error.status, &result->error);
    if (!exchange->is_answered && result->error.status == IMUX_OK) {
        inference->result = result;
        results_held++;
        inference->next_stage(inference);
    } else {
        if (!exchange->is_answered)
            handle_failure(inference, result);
        imux_result_release(result);
    }
    exchange_release(exchange);
}

void dispatch_collect(void)
{
    imux_result *result;
    imux_error error;
    imux_status status;
    do {
        if ((status = imux_poll(upstream_client(), &result, &error)) == IMUX_OK)
            receive(result);
    } while (status == IMUX_OK && in_flight);
    upstream_note(status, &error);
}

void dispatch_advance(void)
{
    model_queues_advance(&waiters);
}

static void check_broker(int64_t now)
{
    int64_t heard = upstream_last_reply();
    if (in_flight && now - heard > PROBE_PERIOD)
        upstream_start_probe();
    list_for_each(struct inference, inference, &running, link) {
        bool broker_timed_out =
            !upstream_is_up() && now - MAX(heard, inference->arrival) > settings.queue_timeout;
        if (!inference_expire(inference, now - DEADLINE_GRACE, NULL) && broker_timed_out)
            exchange_fail_with(&inference->exchange, MHD_HTTP_SERVICE_UNAVAILABLE,
                               "the broker does not answer");
    }
}

void dispatch_tick(int64_t now)
{
    check_broker(now);
    model_queues_tick(&waiters, now);
    list_for_each(struct inference, inference, &retrying, link)
        if (!inference_expire(inference, now, "output arena") &&
            now >= inference->waiting_since + inference->pause) {
            inference_dequeue(inference);
            dispatch_start(inference, inference->next_stage);
        }
}

void dispatch_close(void)
{
    list_for_each(struct inference, inference, &withdrawn, link) {
        inference->id = 0;
        exchange_release(&inference->exchange);
    }
}

size_t dispatch_in_flight(void)
{
    return in_flight;
}

uint64_t dispatch_reruns(void)
{
    return reruns;
}

bool dispatch_lacks_output_room(void)
{
    return !list_is_empty(&retrying);
}
