#include "client/submission.h"

#include "client/buffer.h"
#include "client/device_arena.h"
#include "client/links.h"
#include "client/request_check.h"
#include "client/stream_holds.h"
#include "client/waiting.h"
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

static imux_status allocate_copy(struct connection *connection, imux_tensor *placed, const imux_tensor *given,
                                 imux_error *error)
{
    imux_status status = stream_holds_allocate(connection, placed, error);
    if (status == IMUX_OK)
        return IMUX_OK;
    bool others_hold_room = !list_is_empty(&connection->in_flight) || connection->client->staging_threads > 1;
    if (others_hold_room && given->size <= connection->arenas[given->memory].inputs.capacity)
        return error_set(error, IMUX_WOULD_BLOCK, "requests in flight fill the %s arena",
                         memory_name(given->memory));
    if (buffer_is_lost_loan(given->buffer))
        return error_set(error, IMUX_STATE_LOST,
                         "it was lent before the broker restarted, and is too large to copy; lend it again");
    return status;
}

static imux_status place_input(struct pending_request *pending, const imux_tensor *given, imux_error *error)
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
    struct connection *connection = connection_pin(client);
    imux_status status = allocate_copy(connection, placed, given, error);
    connection_unpin(connection);
    TRY(status);
    pending->input_count++;
    return copy_in(client, placed, given, error);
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

static imux_status place_inputs(struct pending_request *pending, const imux_request *request,
                                imux_error *error)
{
    TRY(request_check(request, error));
    if (request->stream)
        TRY(wait_for_producer(pending->client, request->stream, error));
    TRY(dynamic_array_reserve(&pending->inputs,
                              (request->input_count + request->link_count) * sizeof(imux_tensor), error));
    for (size_t i = 0; i < request->input_count; i++) {
        TRY(error_within(place_input(pending, &request->inputs[i], error), error, "model '%s': input '%s'",
                         request->model, request->inputs[i].name));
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
                                 .unordered = request->unordered || pending->kind == PENDING_AWAITED,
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

static imux_status check_room(const struct connection *connection, enum pending_kind kind, imux_error *error)
{
    if (connection->end.status != IMUX_OK)
        return error_copy(error, &connection->end);
    if (connection->free_slot == connection->window ||
        (kind == PENDING_SUBMITTED && connection->client->uncollected >= connection->window)) {
        connection_note_time(&connection->shm->window_was_full);
        return error_set(error, IMUX_WOULD_BLOCK, "the window of %u requests is full", connection->window);
    }
    return IMUX_OK;
}

static imux_status start(struct connection *connection, const imux_request *request, enum pending_kind kind,
                         struct pending_request **started, imux_error *error)
{
    imux_client *client = connection->client;
    struct pending_request *pending;
    TRY(check_room(connection, kind, error));
    TRY(pending_request_take(client, kind, &pending, error));
    stream_holds_collect(connection);
    client->staging_threads++;
    imux_status fault = place_inputs(pending, request, &pending->result.error);
    uint16_t output_memory = fault == IMUX_OK ? choose_output_memory(client, request) : IMUX_HOST;
    client->staging_threads--;
    /* While the lock was free, other threads may have taken the room, or the connection may have ended. */
    imux_status status = check_room(connection, kind, error);
    if (status == IMUX_OK && fault == IMUX_WOULD_BLOCK)
        status = error_copy(error, &pending->result.error);
    if (status != IMUX_OK) {
        pending_request_recycle(pending);
        return status;
    }
    if (fault == IMUX_OK)
        fault = links_attach(pending, request, &pending->result.error);
    pending->result.user = request->user;
    if (request->allocator)
        pending->allocator = *request->allocator;
    if (fault == IMUX_OK) {
        send_request(connection, pending, request, output_memory);
    } else {
        /* Only the broker puts results in order. No model has an empty name, so it fails this in its place.
         */
        pending_request_release_inputs(pending);
        send_request(connection, pending, &(imux_request){.model = "", .unordered = request->unordered},
                     IMUX_HOST);
    }
    client->uncollected += kind == PENDING_SUBMITTED;
    *started = pending;
    return IMUX_OK;
}

imux_status submission_start(imux_client *client, const imux_request *request, enum pending_kind kind,
                             struct pending_request **started, imux_error *error)
{
    struct connection *connection = connection_pin(client);
    uint64_t refusals = client->refusals;
    imux_status status = start(connection, request, kind, started, error);
    /* Another thread was refused while this one had room, which it has now given up unused. */
    if (status != IMUX_OK && client->refusals != refusals)
        waiting_announce_room(client);
    if (status == IMUX_WOULD_BLOCK)
        client_note_refusal(client);
    connection_unpin(connection);
    return status;
}
