#include "client/buffer.h"

#include <stdlib.h>

#include "shared/protocol/packet.h"
#include "shared/util/error.h"
#include "shared/util/tensor.h"

/* Field by field, since clearing the whole record takes a twentieth of a small request's time. */
static imux_status take_record(struct connection *connection, enum buffer_kind kind, imux_memory memory,
                               imux_buffer **taken, imux_error *error)
{
    imux_buffer *buffer = list_first(&connection->client->spare_buffers, imux_buffer, link);
    if (buffer)
        list_remove(&buffer->link);
    else if (!(buffer = calloc(1, sizeof *buffer)))
        return error_from_errno(error, "cannot allocate a buffer's record");
    buffer->connection = connection;
    buffer->references = 1;
    buffer->users_references = kind == BUFFER_LOAN;
    buffer->kind = kind;
    buffer->memory = memory;
    connection->arenas[memory].buffer_count++;
    *taken = buffer;
    return IMUX_OK;
}

imux_status buffer_create(struct connection *connection, imux_buffer wanted, imux_buffer **created,
                          imux_error *error)
{
    TRY(take_record(connection, wanted.kind, wanted.memory, created, error));
    (*created)->data = wanted.data;
    (*created)->offset = wanted.offset;
    (*created)->size = wanted.size;
    (*created)->id = wanted.id;
    return IMUX_OK;
}

static imux_status create(struct connection *connection, imux_tensor *tensor, enum buffer_kind kind,
                          size_t offset, uint32_t id, imux_error *error)
{
    char *base = connection->arenas[tensor->memory].base;
    TRY(take_record(connection, kind, tensor->memory, &tensor->buffer, error));
    tensor->data = tensor->buffer->data = base ? base + offset : NULL;
    tensor->buffer->offset = offset;
    tensor->buffer->size = tensor->size;
    tensor->buffer->id = id;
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

    if (!id) {
        connection_note_time(&connection->shm->arena_was_full);
        return ranges_report_full(&arena->inputs, tensor->memory, "input", tensor->size, error);
    }
    struct extent range = {offset, tensor->size};
    const struct page_map *pages = &arena->inputs.pages;
    imux_status status =
        !page_map_tracks(pages, range) || page_map_use(pages, range, &(size_t){0})
            ? create(connection, tensor, BUFFER_INPUT, arena->layout.input.offset + offset, id, error)
            : error_set(error, IMUX_UNAVAILABLE,
                        "the broker has stopped while it was freeing the arena's pages");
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
imux_status buffer_check_state(const imux_buffer *buffer, imux_error *error)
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
    TRY(buffer_check_state(buffer, error));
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
    room_give_back(&connection->client->room, &buffer->hold);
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
