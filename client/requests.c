/* The public calls that run requests and collect their results. */
#include "client/connecting.h"
#include "client/lifetime.h"
#include "client/reservation.h"
#include "client/result.h"
#include "client/submission.h"
#include "client/waiting.h"
#include "shared/util/clock.h"
#include "shared/util/error.h"

enum { CONGESTION_TIMEOUT_MS = 1000 };

static bool has_progressed(const imux_client *client, const void *seen)
{
    return client->progress != *(const uint64_t *)seen;
}

struct refusal {
    uint64_t progress;
    struct room_need need;
};

static bool has_turn(const imux_client *client, const void *context)
{
    const struct refusal *refusal = context;
    enum room_resource lacking;
    return has_progressed(client, &refusal->progress) &&
           (!client_is_connected(client) || room_admits(&client->room, &refusal->need, &lacking));
}

static bool request_has_ended(const imux_client *client, const void *pending)
{
    (void)client;
    return ((const struct pending_request *)pending)->has_ended;
}

static bool has_result(const imux_client *client, const void *unused)
{
    (void)unused;
    return !list_is_empty(&client->ready);
}

static bool has_result_or_progress(const imux_client *client, const void *seen)
{
    return has_result(client, NULL) || has_progressed(client, seen);
}

static void abandon(struct pending_request *pending)
{
    if (pending->has_ended) {
        pending_request_recycle(pending);
    } else {
        pending->kind = PENDING_ABANDONED;
        connection_cancel(pending->client->connection, pending->slot);
    }
}

static imux_status start_when_there_is_room(imux_client *client, const imux_request *request, int timeout_ms,
                                            int64_t deadline, struct pending_request **pending,
                                            imux_error *error)
{
    for (;;) {
        imux_error reason;
        struct refusal refusal;
        if (connection_is_congested(client->connection))
            TRY(connection_await_room(client, deadline, error));
        imux_status started =
            submission_start(client, request, PENDING_AWAITED, pending, &refusal.need, &reason);
        if (started == IMUX_BROKER_LOST) {
            TRY(client_connect_again(client, clock_ms_until(deadline), error));
            continue;
        }
        if (started != IMUX_WOULD_BLOCK)
            return started == IMUX_OK ? IMUX_OK : error_copy(error, &reason);
        refusal.progress = client->progress;
        int64_t retry = MIN(clock_deadline(IMUX_RETRY_MS), deadline);
        imux_status status = waiting_until(client, has_turn, &refusal, retry, error);
        if (status == IMUX_INTERRUPTED)
            return status;
        if (status == IMUX_TIMEOUT && retry == deadline)
            return error_set(error, IMUX_TIMEOUT, "not sent within %d ms: %s", timeout_ms, reason.message);
    }
}

static imux_status run(imux_client *client, const imux_request *request, int timeout_ms, int64_t deadline,
                       struct pending_request **pending, imux_error *error)
{
    imux_ticket ticket = 0;
    imux_request awaited = *request;
    awaited.unordered = awaited.leaves_room = true;
    awaited.ticket = &ticket;
    imux_status started = start_when_there_is_room(client, &awaited, timeout_ms, deadline, pending, error);
    reservation_withdraw(client, &ticket);
    TRY(started);
    imux_status status = waiting_until(client, request_has_ended, *pending, deadline, error);
    if (status != IMUX_OK)
        abandon(*pending);
    return status == IMUX_TIMEOUT ? error_set(error, IMUX_TIMEOUT, "no result within %d ms", timeout_ms)
                                  : status;
}

imux_status imux_infer(imux_client *client, const imux_request *request, int timeout_ms, imux_result **result,
                       imux_error *error)
{
    REQUIRE(result);
    *result = NULL;
    REQUIRE(client);
    REQUIRE(request);
    struct pending_request *pending;
    int64_t deadline = clock_deadline(timeout_ms);
    TRY(client_enter(client, timeout_ms, error));
    imux_status status = run(client, request, timeout_ms, deadline, &pending, error);
    waiting_update_descriptor(client);
    if (status != IMUX_OK) {
        client_leave(client);
        return status;
    }
    imux_result *delivered = result_deliver(pending);
    if (delivered->error.status == IMUX_OK) {
        *result = delivered;
        return IMUX_OK;
    }
    status = error_copy(error, &delivered->error);
    imux_result_release(delivered);
    return status;
}

static imux_status try_to_submit(imux_client *client, const imux_request *request,
                                 struct pending_request **pending, imux_error *error)
{
    /* A broker that is running makes room in the socket within moments. */
    if (connection_is_congested(client->connection) &&
        connection_await_room(client, clock_deadline(CONGESTION_TIMEOUT_MS), NULL) != IMUX_OK) {
        reservation_withdraw(client, request->ticket);
        client_note_refusal(client);
        return error_set(error, IMUX_WOULD_BLOCK, "the broker is not taking requests from its socket");
    }
    struct room_need need;
    imux_status status = submission_start(client, request, PENDING_SUBMITTED, pending, &need, error);
    if (status != IMUX_WOULD_BLOCK)
        return status;
    waiting_poll(client);
    return submission_start(client, request, PENDING_SUBMITTED, pending, &need, error);
}

static imux_status submit(imux_client *client, const imux_request *request, imux_id *id, imux_error *error)
{
    struct pending_request *pending;
    imux_error refusal;
    int timeout_ms = request->no_wait ? 0 : client->connect_timeout_ms;
    TRY(client_enter(client, timeout_ms, error));
    imux_status status;
    while ((status = try_to_submit(client, request, &pending, &refusal)) == IMUX_BROKER_LOST &&
           (status = client_connect_again(client, timeout_ms, &refusal)) == IMUX_OK)
        continue;
    if (id)
        *id = status == IMUX_OK ? pending->result.id : 0;
    client_leave(client);
    return status == IMUX_OK ? IMUX_OK : error_copy(error, &refusal);
}

imux_status imux_submit(imux_client *client, const imux_request *request, imux_id *id, imux_error *error)
{
    REQUIRE(client);
    REQUIRE(request);
    imux_status status = submit(client, request, id, error);
    if (status != IMUX_WOULD_BLOCK)
        imux_withdraw(client, request->ticket);
    return status;
}

void imux_withdraw(imux_client *client, imux_ticket *ticket)
{
    if (!client || !ticket || !*ticket)
        return;
    pthread_mutex_lock(&client->lock);
    reservation_withdraw(client, ticket);
    client_leave(client);
}

imux_status imux_cancel(imux_client *client, imux_id id, imux_error *error)
{
    REQUIRE(client);
    TRY(client_enter_offline(client, client->connect_timeout_ms, error));
    const struct pending_request *pending = pending_request_find(client, id);
    if (pending && !pending->has_ended)
        connection_cancel(client->connection, pending->slot);
    client_leave(client);
    return pending ? IMUX_OK
                   : error_set(error, IMUX_NOT_FOUND, "the request is unknown, or its result was released");
}

/* Releases the lock. False if no result is ready. */
static bool collect(imux_client *client, imux_result **result)
{
    struct pending_request *pending = list_first(&client->ready, struct pending_request, link);
    if (pending) {
        list_remove(&pending->link);
        client->uncollected--;
        waiting_announce_room(client);
    } else {
        waiting_clear_room_event(client);
    }
    waiting_update_descriptor(client);
    if (pending)
        *result = result_deliver(pending);
    else
        client_leave(client);
    return pending != NULL;
}

imux_status imux_wait(imux_client *client, int timeout_ms, imux_result **result, imux_error *error)
{
    REQUIRE(result);
    *result = NULL;
    REQUIRE(client);
    int64_t deadline = clock_deadline(timeout_ms);
    TRY(client_enter_offline(client, timeout_ms, error));
    if (waiting_until(client, has_result, NULL, deadline, error) == IMUX_INTERRUPTED) {
        client_leave(client);
        return IMUX_INTERRUPTED;
    }
    return collect(client, result) ? IMUX_OK
                                   : error_set(error, IMUX_TIMEOUT, "no result within %d ms", timeout_ms);
}

imux_status imux_poll(imux_client *client, imux_result **result, imux_error *error)
{
    REQUIRE(result);
    *result = NULL;
    REQUIRE(client);
    TRY(client_enter_offline(client, client->connect_timeout_ms, error));
    if (!has_result(client, NULL))
        waiting_poll(client);
    return collect(client, result) ? IMUX_OK : error_set(error, IMUX_WOULD_BLOCK, "no result is ready");
}

uint64_t imux_progress(const imux_client *client)
{
    return client ? atomic_load_explicit(&client->progress, memory_order_relaxed) : 0;
}

imux_status imux_wait_progress(imux_client *client, uint64_t seen, int timeout_ms, imux_error *error)
{
    REQUIRE(client);
    int64_t deadline = clock_deadline(timeout_ms);
    TRY(client_enter_offline(client, timeout_ms, error));
    imux_status status = waiting_until(client, has_result_or_progress, &seen, deadline, error);
    waiting_update_descriptor(client);
    client_leave(client);
    return status == IMUX_TIMEOUT ? error_set(error, IMUX_TIMEOUT, "no progress within %d ms", timeout_ms)
                                  : status;
}

imux_status imux_descriptor(imux_client *client, int *descriptor, imux_error *error)
{
    REQUIRE(client);
    REQUIRE(descriptor);
    TRY(client_enter_offline(client, client->connect_timeout_ms, error));
    imux_status status = waiting_open_descriptor(client, error);
    *descriptor = client->descriptor.epoll;
    client_leave(client);
    return status;
}
