/* The public calls that allocate, copy and release tensors. */
#include "client/buffer.h"
#include "client/connecting.h"
#include "client/device_arena.h"
#include "client/lifetime.h"
#include "client/request_check.h"
#include "client/reservation.h"
#include "client/stream_holds.h"
#include "client/waiting.h"
#include "shared/util/error.h"
#include "shared/util/tensor.h"

static imux_status open_arena(imux_client *client, imux_memory memory, imux_error *error)
{
    TRY(memory_validate(memory, error));
    if (memory == IMUX_HOST)
        return IMUX_OK;
    return device_arena_open(client, client_handshake_deadline(0), error);
}

static imux_status allocate_in(struct connection *connection, imux_tensor *tensor, imux_error *error)
{
    stream_holds_collect(connection);
    if (stream_holds_allocate(connection, tensor, NULL) == IMUX_OK)
        return IMUX_OK;
    /* Requests that have ended unnoticed may be all that holds the room. */
    waiting_poll(connection->client);
    return stream_holds_allocate(connection, tensor, error);
}

static imux_status prepare_input(imux_client *client, imux_tensor *tensor, imux_error *error)
{
    TRY(tensor->dtype == IMUX_STRING ? tensor_validate(tensor, error)
                                     : tensor_size(tensor, &tensor->size, error));
    return open_arena(client, tensor->memory, error);
}

static imux_status allocate_input(imux_client *client, imux_tensor *tensor, imux_error *error)
{
    TRY(prepare_input(client, tensor, error));
    struct connection *connection = connection_pin(client);
    imux_status status = allocate_in(connection, tensor, error);
    connection_unpin(connection);
    return status;
}

imux_status imux_alloc(imux_client *client, imux_tensor *tensor, imux_error *error)
{
    REQUIRE(client);
    REQUIRE(tensor);
    tensor->data = NULL;
    tensor->buffer = NULL;
    TRY(client_enter(client, client->connect_timeout_ms, error));
    imux_status status = allocate_input(client, tensor, error);
    if (tensor->buffer)
        tensor->buffer->users_references = 1;
    client_leave(client);
    return status;
}

static imux_status reserve_inputs(imux_client *client, const imux_request *request,
                                  struct reservation *reservation, imux_error *error)
{
    if (!client_is_connected(client))
        return error_copy(error, &client->connection->end);
    struct connection *connection = connection_pin(client);
    imux_status status = reservation_make(connection, request, reservation, error);
    connection_unpin(connection);
    return status;
}

static imux_status allocate_inputs(imux_client *client, const imux_request *request, imux_tensor *inputs,
                                   size_t count, imux_error *error)
{
    struct reservation reservation;
    reservation.slot = NULL;
    reservation.lacks_slot = false;
    reservation.tensor_count = count;
    for (size_t i = 0; i < count; i++)
        TRY(prepare_input(client, reservation.tensors[i] = &inputs[i], error));
    imux_status status = reserve_inputs(client, request, &reservation, NULL);
    if (status != IMUX_OK) {
        /* Requests that have ended unnoticed may be all that holds the room. */
        waiting_poll(client);
        TRY(reserve_inputs(client, request, &reservation, error));
    }
    for (size_t i = 0; i < count; i++)
        if (inputs[i].buffer)
            inputs[i].buffer->users_references = 1;
    return IMUX_OK;
}

static imux_status enter_and_allocate(imux_client *client, const imux_request *request, imux_tensor *inputs,
                                      size_t count, imux_error *error)
{
    TRY(request_check_name(request->model, "the model", error));
    TRY(request_check_list(inputs, count, IMUX_MAX_INPUTS, "inputs", error));
    for (size_t i = 0; i < count; i++) {
        inputs[i].data = NULL;
        inputs[i].buffer = NULL;
    }
    int timeout_ms = request->no_wait ? 0 : client->connect_timeout_ms;
    TRY(client_enter(client, timeout_ms, error));
    imux_status status;
    while ((status = allocate_inputs(client, request, inputs, count, error)) == IMUX_BROKER_LOST &&
           (status = client_connect_again(client, timeout_ms, error)) == IMUX_OK)
        continue;
    client_leave(client);
    return status;
}

imux_status imux_alloc_inputs(imux_client *client, const imux_request *request, imux_tensor *inputs,
                              size_t count, imux_error *error)
{
    REQUIRE(client);
    REQUIRE(request);
    imux_status status = enter_and_allocate(client, request, inputs, count, error);
    if (status != IMUX_WOULD_BLOCK)
        imux_withdraw(client, request->ticket);
    return status;
}

imux_status imux_check_buffer(imux_buffer *buffer, imux_error *error)
{
    if (!buffer)
        return IMUX_OK;
    imux_client *client = buffer->connection->client;
    pthread_mutex_lock(&client->lock);
    if (buffer->connection->is_current && client_is_connected(client))
        waiting_poll(client);
    imux_status status = buffer_check_state(buffer, error);
    client_leave(client);
    return status;
}

void imux_retain(imux_buffer *buffer)
{
    if (!buffer)
        return;
    imux_client *client = buffer->connection->client;
    pthread_mutex_lock(&client->lock);
    buffer->references++;
    buffer->users_references++;
    client_leave(client);
}

void imux_release(imux_buffer *buffer)
{
    if (!buffer)
        return;
    if (!buffer->connection)
        client_abort_on_misuse("imux_release: the buffer has been released already");
    imux_client *client = buffer->connection->client;
    pthread_mutex_lock(&client->lock);
    if (buffer->users_references-- == 0)
        client_abort_on_misuse(
            "imux_release: the buffer is a result's or a request's; only imux_alloc, imux_lend_* "
            "and imux_retain give a reference to release");
    bool makes_room = buffer->kind == BUFFER_INPUT && buffer->users_references == 0;
    if (makes_room && buffer->references == 1 && buffer->memory == IMUX_HOST)
        connection_note_freed_input(buffer->connection, buffer->size);
    buffer_release(buffer);
    if (makes_room)
        waiting_announce_room(client);
    client_leave(client);
}

imux_status imux_hold_for_stream(imux_buffer *buffer, void *stream, imux_error *error)
{
    if (!buffer)
        return IMUX_OK;
    imux_client *client = buffer->connection->client;
    pthread_mutex_lock(&client->lock);
    imux_status status = stream_holds_add(buffer, stream, error);
    client_leave(client);
    return status;
}

static imux_status prepare_copy(imux_client *client, const imux_tensor *to, const imux_tensor *from,
                                imux_error *error)
{
    TRY(buffer_check_state(to->buffer, error));
    TRY(buffer_check_state(from->buffer, error));
    TRY(open_arena(client, to->memory, error));
    return open_arena(client, from->memory, error);
}

static imux_status copy(imux_client *client, const imux_tensor *to, const imux_tensor *from,
                        imux_error *error)
{
    bool needs_broker = to->memory != IMUX_HOST || from->memory != IMUX_HOST;
    if (from->size == 0)
        return IMUX_OK;
    TRY((needs_broker ? client_enter : client_enter_offline)(client, client->connect_timeout_ms, error));
    struct connection *connection = connection_pin(client);
    imux_status status = prepare_copy(client, to, from, error);
    if (status == IMUX_OK && needs_broker && connection != client->connection)
        status = error_copy(error, &connection->end);
    pthread_mutex_unlock(&client->lock);
    if (status == IMUX_OK)
        status = device_context_copy(&connection->device, to->data, to->memory, from, error);
    pthread_mutex_lock(&client->lock);
    connection_unpin(connection);
    client_leave(client);
    return status;
}

imux_status imux_copy(imux_client *client, const imux_tensor *to, const imux_tensor *from, imux_error *error)
{
    REQUIRE(client);
    REQUIRE(to);
    REQUIRE(from);
    if (to->size != from->size)
        return error_set(error, IMUX_INVALID_ARGUMENT, "cannot copy %zu bytes into %zu", from->size,
                         to->size);
    if (from->size) {
        REQUIRE(to->data);
        REQUIRE(from->data);
    }
    return copy(client, to, from, error);
}
