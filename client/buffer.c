#include "client/buffer.h"

#include <stdlib.h>

#include "client/call.h"
#include "client/stream_holds.h"
#include "client/waiting.h"
#include "shared/protocol/packet.h"
#include "shared/util/error.h"
#include "shared/util/tensor.h"

imux_status buffer_create(struct connection *connection, imux_buffer wanted, imux_buffer **created,
                          imux_error *error)
{
    imux_buffer *buffer = list_first(&connection->client->spare_buffers, imux_buffer, link);
    if (buffer)
        list_remove(&buffer->link);
    else if (!(buffer = malloc(sizeof *buffer)))
        return error_from_errno(error, "cannot allocate a buffer's record");
    *buffer = wanted;
    buffer->connection = connection;
    buffer->references = 1;
    buffer->users_references = buffer->kind == BUFFER_LOAN;
    connection->arenas[buffer->memory].buffer_count++;
    *created = buffer;
    return IMUX_OK;
}

static imux_status create(struct connection *connection, imux_tensor *tensor, enum buffer_kind kind,
                          size_t offset, uint32_t id, imux_error *error)
{
    char *base = connection->arenas[tensor->memory].base;
    imux_buffer wanted = {.kind = kind,
                          .memory = tensor->memory,
                          .data = base ? base + offset : NULL,
                          .offset = offset,
                          .size = tensor->size,
                          .id = id};
    TRY(buffer_create(connection, wanted, &tensor->buffer, error));
    tensor->data = wanted.data;
    return IMUX_OK;
}

struct wire_place buffer_place(const imux_tensor *tensor)
{
    const imux_buffer *buffer = tensor->buffer;
    if (tensor->size == 0)
        return (struct wire_place){0, 0};
    return (struct wire_place){buffer->offset + ((uintptr_t)tensor->data - (uintptr_t)buffer->data),
                               buffer->kind == BUFFER_LOAN ? buffer->id : 0};
}

imux_status buffer_allocate(struct connection *connection, imux_tensor *tensor, imux_error *error)
{
    struct arena *arena = &connection->arenas[tensor->memory];
    size_t offset;
    tensor->data = NULL;
    tensor->buffer = NULL;
    if (tensor->size == 0)
        return IMUX_OK;
    uint32_t id = ranges_allocate(&arena->inputs, tensor->size, &offset);
    /* The user has let go of what only a stream holds, so it must not count against them. */
    while (!id && tensor->memory == IMUX_DEVICE && stream_holds_wait_oldest(connection))
        id = ranges_allocate(&arena->inputs, tensor->size, &offset);
    if (!id) {
        connection_note_time(&connection->shm->arena_was_full);
        return ranges_report_full(&arena->inputs, tensor->memory, "input", tensor->size, error);
    }
    imux_status status =
        create(connection, tensor, BUFFER_INPUT, arena->layout.input.offset + offset, id, error);
    if (status != IMUX_OK)
        ranges_free(&arena->inputs, id);
    return status;
}

imux_status buffer_adopt(struct connection *connection, imux_tensor *tensor, struct wire_place place,
                         imux_error *error)
{
    const struct arena *arena = &connection->arenas[tensor->memory];
    if (tensor->size == 0)
        return IMUX_OK;
    if (arena->base && !wire_arena_contains(&arena->layout, place.offset, tensor->size))
        return error_set(error, IMUX_PROTOCOL_ERROR, "the broker sent an output that lies outside its arena");
    return create(connection, tensor, BUFFER_OUTPUT, place.offset, place.buffer, error);
}

/* The broker owns the device arena, and what a dead process exported may not be touched. */
static imux_status check_state(const imux_buffer *buffer, imux_error *error)
{
    if (!buffer || !buffer->connection || buffer->memory == IMUX_HOST || buffer->kind == BUFFER_LOAN ||
        !buffer->connection->is_lost)
        return IMUX_OK;
    return error_set(error, IMUX_STATE_LOST, "its device memory was lost with the connection that gave it");
}

imux_status buffer_check(const struct connection *connection, const imux_tensor *tensor, bool *in_place,
                         imux_error *error)
{
    const imux_buffer *buffer = tensor->buffer;
    size_t offset = buffer ? (uintptr_t)tensor->data - (uintptr_t)buffer->data : 0;
    *in_place = false;
    TRY(check_state(buffer, error));
    if (!buffer || tensor->size == 0 || offset >= buffer->size)
        return IMUX_OK;
    if (!buffer->connection)
        return error_set(error, IMUX_INVALID_ARGUMENT, "its buffer has been released");
    if (tensor->size > buffer->size - offset || tensor->memory != buffer->memory)
        return error_set(
            error, IMUX_INVALID_ARGUMENT,
            "%zu bytes of %s memory at offset %zu do not lie in its buffer, %zu bytes of %s memory",
            tensor->size, memory_name(tensor->memory), offset, buffer->size, memory_name(buffer->memory));
    *in_place = buffer->connection == connection;
    return IMUX_OK;
}

void buffer_release(imux_buffer *buffer)
{
    if (!buffer || --buffer->references > 0)
        return;
    struct connection *connection = buffer->connection;
    struct arena *arena = &connection->arenas[buffer->memory];
    if (buffer->kind == BUFFER_OUTPUT)
        connection_release_output(connection, buffer->memory, buffer->id, buffer->size);
    else if (buffer->kind == BUFFER_INPUT)
        ranges_free(&arena->inputs, buffer->id);
    else if (buffer->id && connection->end.status == IMUX_OK)
        packet_send(connection->channel.control,
                    &(struct wire_control_request){.action = WIRE_RECLAIM, .id = buffer->id},
                    sizeof(struct wire_control_request), NO_FILES);
    arena->buffer_count--;
    buffer->connection = NULL;
    list_prepend(&connection->client->spare_buffers, &buffer->link);
    connection_trim(connection);
}

void buffer_free_spares(imux_client *client)
{
    list_for_each(imux_buffer, buffer, &client->spare_buffers, link)
        free(buffer);
}

static imux_status open_arena(imux_client *client, imux_memory memory, imux_error *error)
{
    TRY(memory_validate(memory, error));
    if (memory == IMUX_HOST)
        return IMUX_OK;
    return call_for_device(client, client_handshake_deadline(0), error);
}

static imux_status allocate_input(imux_client *client, imux_tensor *tensor, imux_error *error)
{
    TRY(tensor->dtype == IMUX_STRING ? tensor_validate(tensor, error)
                                     : tensor_size(tensor, &tensor->size, error));
    TRY(open_arena(client, tensor->memory, error));
    stream_holds_collect(client->connection);
    if (buffer_allocate(client->connection, tensor, NULL) == IMUX_OK)
        return IMUX_OK;
    /* Requests that have ended unnoticed may be all that holds the room. */
    waiting_poll(client);
    return buffer_allocate(client->connection, tensor, error);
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

imux_status imux_check_buffer(imux_buffer *buffer, imux_error *error)
{
    if (!buffer)
        return IMUX_OK;
    imux_client *client = buffer->connection->client;
    pthread_mutex_lock(&client->lock);
    if (buffer->connection->is_current && client_is_connected(client))
        waiting_poll(client);
    imux_status status = check_state(buffer, error);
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
    buffer_release(buffer);
    client_leave(client);
}

static imux_status prepare_copy(imux_client *client, const imux_tensor *to, const imux_tensor *from,
                                imux_error *error)
{
    TRY(check_state(to->buffer, error));
    TRY(check_state(from->buffer, error));
    TRY(open_arena(client, to->memory, error));
    return open_arena(client, from->memory, error);
}

imux_status buffer_copy(imux_client *client, const imux_tensor *to, const imux_tensor *from,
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
    return buffer_copy(client, to, from, error);
}
