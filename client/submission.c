#include "client/submission.h"

#include "client/buffer.h"
#include "client/device_arena.h"
#include "client/links.h"
#include "client/request_check.h"
#include "client/reservation.h"
#include "shared/util/error.h"
#include "shared/util/tensor.h"

/* A smaller copy takes less time than letting go of the lock. */
#define LOCKED_COPY_LIMIT (4 * KIB)

static imux_status copy_in(imux_client *client, const imux_tensor *placed, const imux_tensor *given,
                           imux_error *error)
{
    if (given->size == 0)
        return IMUX_OK;
    const struct device_context *device = &placed->buffer->connection->device;
    bool unlocks = given->size > LOCKED_COPY_LIMIT || given->memory == IMUX_DEVICE;
    if (unlocks)
        pthread_mutex_unlock(&client->lock);
    imux_status status = device_context_copy(device, placed->data, placed->memory, given, error);
    if (unlocks)
        pthread_mutex_lock(&client->lock);
    return status;
}

/* Adds an input to the pending request, and to the reservation unless the broker can read it in place. */
static imux_status add_input(struct pending_request *pending, const imux_tensor *given,
                             struct reservation *reservation, imux_error *error)
{
    imux_client *client = pending->client;
    imux_tensor *placed = (imux_tensor *)pending->inputs.bytes + pending->input_count;
    TRY(tensor_validate(given, error));
    bool in_place;
    TRY(buffer_check(client->connection, given, &in_place, error));
    *placed = *given;
    if (in_place) {
        given->buffer->references++;
        pending->input_count++;
        return IMUX_OK;
    }
    if (given->size && !given->data)
        return error_set(error, IMUX_INVALID_ARGUMENT, "data is NULL, expected %zu bytes", given->size);
    if (given->size && given->memory == IMUX_DEVICE)
        TRY(device_arena_open(client, client_handshake_deadline(0), error));
    if (buffer_is_lost_loan(given->buffer) &&
        given->size > client->connection->arenas[given->memory].inputs.capacity)
        return error_set(error, IMUX_STATE_LOST,
                         "it was lent before the broker restarted, and is too large to copy; lend it again");
    placed->buffer = NULL;
    reservation->tensors[reservation->tensor_count++] = placed;
    pending->input_count++;
    return IMUX_OK;
}

/* The broker must never wait on a client's event, since such a wait cannot be cancelled. */
static imux_status wait_for_producer(imux_client *client, CUstream stream, imux_error *error)
{
    struct connection *connection = connection_pin(client);
    const struct device_context *device = connection->arenas[IMUX_DEVICE].base ? &connection->device : NULL;
    pthread_mutex_unlock(&client->lock);
    imux_status status = device_await_stream(device, stream, error);
    pthread_mutex_lock(&client->lock);
    connection_unpin(connection);
    return status;
}

static imux_status add_inputs(struct pending_request *pending, const imux_request *request,
                              struct reservation *reservation, imux_error *error)
{
    TRY(request_check(request, error));
    if (request->stream)
        TRY(wait_for_producer(pending->client, request->stream, error));
    TRY(dynamic_array_reserve(&pending->inputs,
                              (request->input_count + request->link_count) * sizeof(imux_tensor), error));
    for (size_t i = 0; i < request->input_count; i++) {
        TRY(error_within(add_input(pending, &request->inputs[i], reservation, error), error,
                         "model '%s': input '%s'", request->model, request->inputs[i].name));
    }
    return IMUX_OK;
}

static imux_status copy_inputs(struct pending_request *pending, const imux_request *request,
                               const struct reservation *reservation, imux_error *error)
{
    for (size_t i = 0; i < reservation->tensor_count; i++) {
        const imux_tensor *placed = reservation->tensors[i];
        const imux_tensor *given = &request->inputs[placed - (const imux_tensor *)pending->inputs.bytes];
        TRY(error_within(copy_in(pending->client, placed, given, error), error, "model '%s': input '%s'",
                         request->model, given->name));
    }
    return IMUX_OK;
}

/* The user's allocator, if it can say, knows best where the outputs should be made. */
static uint16_t choose_output_memory(imux_client *client, const imux_request *request)
{
    if (request->outputs_stay)
        return WIRE_MODEL_MEMORY;
    imux_memory memory = request->output_memory;
    if (request->allocator && request->allocator->query) {
        imux_error ignored;
        pthread_mutex_unlock(&client->lock);
        response_query(request->allocator, &(imux_allocation_request){NULL, IMUX_UNKNOWN_SIZE, memory},
                       &memory, &ignored);
        pthread_mutex_lock(&client->lock);
    }
    if (memory == IMUX_DEVICE && device_arena_open(client, client_handshake_deadline(0), NULL) != IMUX_OK)
        return IMUX_HOST;
    return memory;
}

static void send_request(struct connection *connection, struct pending_request *pending,
                         const imux_request *request, uint16_t output_memory)
{
    const imux_tensor *inputs = pending->inputs.bytes;
    const struct pending_link *links = pending->links.bytes;
    pending->slot = (uint16_t)connection->free_slot;
    connection->free_slot = connection->slots[pending->slot].next_free;
    connection->slots[pending->slot].pending = pending;
    list_append(&connection->in_flight, &pending->link);
    struct wire_submit submit = {.slot = pending->slot,
                                 .input_count = (uint16_t)pending->input_count,
                                 .output_count = (uint16_t)request->output_count,
                                 .link_count = (uint16_t)pending->link_count,
                                 .output_memory = output_memory,
                                 .unordered = request->unordered,
                                 .latest_only = request->latest_only,
                                 .deadline_us = request->deadline_us,
                                 .model_version = request->model_version};
    struct wire_writer record = connection_begin_record(connection, WIRE_SUBMIT);
    wire_put(&record, &submit, sizeof submit);
    wire_put_string(&record, request->model);
    for (size_t i = 0; i < pending->input_count; i++)
        wire_put_tensor(&record, &inputs[i], buffer_place(&inputs[i]));
    for (size_t i = 0; i < request->output_count; i++)
        wire_put_string(&record, request->outputs[i]);
    for (size_t i = 0; i < pending->link_count; i++) {
        wire_put_string(&record, links[i].link->input);
        wire_put_u32(&record, links[i].source->slot);
        wire_put_string(&record, links[i].link->output);
    }
    connection_send(connection, &record);
}

static imux_status check_connection(const struct connection *connection, imux_error *error)
{
    return connection->end.status == IMUX_OK ? IMUX_OK : error_copy(error, &connection->end);
}

/* Only the broker puts results in order. No model has an empty name, so it fails this in its place. */
static imux_request stand_in_for(const imux_request *request)
{
    return (imux_request){.model = "", .unordered = request->unordered, .ticket = request->ticket};
}

/* Succeeds if the request has a slot. What is wrong with the request itself goes into its result. */
static imux_status reserve(struct connection *connection, struct pending_request *pending,
                           const imux_request *request, struct reservation *reservation, imux_error *error)
{
    imux_error *fault = &pending->result.error;
    reservation->slot = &pending->slot_hold;
    reservation->tensor_count = 0;
    imux_status status = add_inputs(pending, request, reservation, fault);
    TRY(check_connection(connection, error));
    reservation->lacks_slot =
        pending->kind == PENDING_SUBMITTED && connection->client->uncollected >= connection->window;
    if (status != IMUX_OK) {
        imux_request stand_in = stand_in_for(request);
        reservation->tensor_count = 0;
        return reservation_make(connection, &stand_in, reservation, error);
    }
    if (reservation_make(connection, request, reservation, fault) == IMUX_OK || pending->slot_hold.group)
        return IMUX_OK;
    return error_copy(error, fault);
}

static imux_status start(struct connection *connection, struct pending_request *pending,
                         const imux_request *request, struct reservation *reservation, imux_error *error)
{
    imux_client *client = connection->client;
    imux_error *fault = &pending->result.error;
    TRY(reserve(connection, pending, request, reservation, error));
    bool is_sound = fault->status == IMUX_OK && copy_inputs(pending, request, reservation, fault) == IMUX_OK;
    uint16_t output_memory = is_sound ? choose_output_memory(client, request) : IMUX_HOST;
    /* The connection may have ended while the lock was free. */
    TRY(check_connection(connection, error));
    is_sound = is_sound && links_attach(pending, request, fault) == IMUX_OK;
    pending->result.user = request->user;
    if (request->allocator)
        pending->allocator = *request->allocator;
    if (is_sound) {
        send_request(connection, pending, request, output_memory);
    } else {
        imux_request stand_in = stand_in_for(request);
        pending_request_release_inputs(pending);
        send_request(connection, pending, &stand_in, IMUX_HOST);
    }
    client->uncollected += pending->kind == PENDING_SUBMITTED;
    return IMUX_OK;
}

imux_status submission_start(imux_client *client, const imux_request *request, enum pending_kind kind,
                             struct pending_request **started, struct room_need *need, imux_error *error)
{
    TRY(check_connection(client->connection, error));
    TRY(pending_request_take(client, kind, started, error));
    struct connection *connection = connection_pin(client);
    struct reservation reservation;
    imux_status status = start(connection, *started, request, &reservation, error);
    if (status == IMUX_WOULD_BLOCK)
        *need = reservation.need;
    if (status != IMUX_OK)
        pending_request_recycle(*started);
    connection_unpin(connection);
    return status;
}
