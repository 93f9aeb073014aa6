#include "client/submission.h"

#include "client/buffer.h"
#include "client/call.h"
#include "client/links.h"
#include "client/request_check.h"
#include "client/stream_holds.h"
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

static imux_status place_input(struct ticket *ticket, const imux_tensor *given, imux_error *error)
{
    imux_client *client = ticket->client;
    imux_tensor *placed = (imux_tensor *)ticket->inputs.bytes + ticket->input_count;
    TRY(tensor_validate(given, error));
    bool in_place;
    TRY(buffer_check(client->connection, given, &in_place, error));
    *placed = *given;
    if (in_place) {
        given->buffer->references++;
        ticket->input_count++;
        return IMUX_OK;
    }
    if (given->size && !given->data)
        return error_set(error, IMUX_INVALID_ARGUMENT, "data is NULL, expected %zu bytes", given->size);
    if (given->size && given->memory == IMUX_DEVICE)
        TRY(call_for_device(client, client_handshake_deadline(0), error));
    struct connection *connection = client->connection;
    imux_status status = buffer_allocate(connection, placed, error);
    bool may_fit_later = (!list_is_empty(&connection->in_flight) || client->placing > 1) &&
                         given->size <= connection->arenas[given->memory].inputs.capacity;
    if (status != IMUX_OK && !may_fit_later && buffer_is_lost_loan(given->buffer))
        return error_set(error, IMUX_STATE_LOST,
                         "it was lent before the broker restarted, and is too large to copy; lend it again");
    if (status != IMUX_OK)
        return may_fit_later ? error_set(error, IMUX_WOULD_BLOCK, "requests in flight fill the %s arena",
                                         memory_name(given->memory))
                             : status;
    ticket->input_count++;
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

static imux_status place_inputs(struct ticket *ticket, const imux_request *request, imux_error *error)
{
    TRY(request_check(request, error));
    if (request->stream)
        TRY(wait_for_producer(ticket->client, request->stream, error));
    TRY(block_reserve(&ticket->inputs, (request->input_count + request->link_count) * sizeof(imux_tensor),
                      error));
    for (size_t i = 0; i < request->input_count; i++) {
        TRY(error_within(place_input(ticket, &request->inputs[i], error), error, "model '%s': input '%s'",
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
    if (memory == IMUX_DEVICE && call_for_device(client, client_handshake_deadline(0), NULL) != IMUX_OK)
        return IMUX_HOST;
    return memory;
}

static void send_ticket(struct connection *connection, struct ticket *ticket, const imux_request *request,
                        uint16_t output_memory)
{
    const imux_tensor *inputs = ticket->inputs.bytes;
    const struct pending_link *links = ticket->links.bytes;
    ticket->slot = (uint16_t)connection->free_slot;
    connection->free_slot = connection->slots[ticket->slot].next_free;
    connection->slots[ticket->slot].ticket = ticket;
    list_append(&connection->in_flight, &ticket->link);
    struct wire_submit submit = {.slot = ticket->slot,
                                 .input_count = (uint16_t)ticket->input_count,
                                 .output_count = (uint16_t)request->output_count,
                                 .link_count = (uint16_t)ticket->link_count,
                                 .output_memory = output_memory,
                                 .unordered = request->unordered || ticket->kind == TICKET_AWAITED,
                                 .latest_only = request->latest_only,
                                 .deadline_us = request->deadline_us,
                                 .model_version = request->model_version};
    struct wire_writer record = connection_begin_record(connection, WIRE_SUBMIT);
    wire_put(&record, &submit, sizeof submit);
    wire_put_string(&record, request->model);
    for (size_t i = 0; i < ticket->input_count; i++)
        wire_put_tensor(&record, &inputs[i], buffer_place(&inputs[i]));
    for (size_t i = 0; i < request->output_count; i++)
        wire_put_string(&record, request->outputs[i]);
    for (size_t i = 0; i < ticket->link_count; i++) {
        wire_put_string(&record, links[i].link->input);
        wire_put_u32(&record, links[i].source->slot);
        wire_put_string(&record, links[i].link->output);
    }
    connection_send(connection, &record);
}

static imux_status check_room(const struct connection *connection, enum ticket_kind kind, imux_error *error)
{
    if (connection->end.status != IMUX_OK)
        return error_copy(error, &connection->end);
    if (connection->free_slot == connection->window ||
        (kind == TICKET_SUBMITTED && connection->client->uncollected >= connection->window)) {
        connection_note_time(&connection->shm->window_was_full);
        return error_set(error, IMUX_WOULD_BLOCK, "the window of %u requests is full", connection->window);
    }
    return IMUX_OK;
}

static imux_status start(struct connection *connection, const imux_request *request, enum ticket_kind kind,
                         struct ticket **started, imux_error *error)
{
    imux_client *client = connection->client;
    struct ticket *ticket;
    TRY(check_room(connection, kind, error));
    TRY(ticket_take(client, kind, &ticket, error));
    stream_holds_collect(connection);
    client->placing++;
    imux_status fault = place_inputs(ticket, request, &ticket->result.error);
    uint16_t output_memory = fault == IMUX_OK ? choose_output_memory(client, request) : IMUX_HOST;
    client->placing--;
    /* While the lock was free, other threads may have taken the room, or the connection may have ended. */
    imux_status status = check_room(connection, kind, error);
    if (status == IMUX_OK && fault == IMUX_WOULD_BLOCK)
        status = error_copy(error, &ticket->result.error);
    if (status != IMUX_OK) {
        ticket_recycle(ticket);
        return status;
    }
    if (fault == IMUX_OK)
        fault = links_attach(ticket, request, &ticket->result.error);
    ticket->result.user = request->user;
    if (request->allocator)
        ticket->allocator = *request->allocator;
    if (fault == IMUX_OK) {
        send_ticket(connection, ticket, request, output_memory);
    } else {
        /* No model has this name, so the broker fails it, in its place in the order. */
        ticket_release_inputs(ticket);
        send_ticket(connection, ticket, &(imux_request){.model = "", .unordered = request->unordered},
                    IMUX_HOST);
    }
    client->uncollected += kind == TICKET_SUBMITTED;
    *started = ticket;
    return IMUX_OK;
}

imux_status submission_start(imux_client *client, const imux_request *request, enum ticket_kind kind,
                             struct ticket **started, imux_error *error)
{
    struct connection *connection = connection_pin(client);
    imux_status status = start(connection, request, kind, started, error);
    connection_unpin(connection);
    return status;
}
