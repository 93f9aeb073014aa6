/* The public calls that lend the broker memory which the client already has. */
#include <fcntl.h>

#include "client/buffer.h"
#include "client/control_request.h"
#include "client/lifetime.h"
#include "client/waiting.h"
#include "shared/util/clock.h"
#include "shared/util/error.h"

static imux_status lend(imux_client *client, const struct wire_control_request *loan, int file,
                        imux_buffer wanted, imux_buffer **buffer, imux_error *error)
{
    TRY(client_enter(client, client->connect_timeout_ms, error));
    struct control_request request = {.message = *loan, .file = file};
    struct connection *connection = connection_pin(client);
    imux_status status = control_request_run(connection, &request, client_handshake_deadline(0), error);
    wanted.id = request.reply.id;
    if (status == IMUX_OK)
        status = buffer_create(connection, wanted, buffer, error);
    connection_unpin(connection);
    client_leave(client);
    return status;
}

imux_status imux_lend_file(imux_client *client, int file, const void *data, size_t size, imux_buffer **buffer,
                           imux_error *error)
{
    REQUIRE(buffer);
    *buffer = NULL;
    REQUIRE(client);
    REQUIRE(data);
    if (fcntl(file, F_GETFD) < 0)
        return error_set(error, IMUX_INVALID_ARGUMENT, "%d is not a descriptor", file);
    imux_buffer wanted = {.kind = BUFFER_LOAN, .data = (char *)data, .size = size, .memory = IMUX_HOST};
    return lend(client, &(struct wire_control_request){.action = WIRE_LEND_FILE, .size = size}, file, wanted,
                buffer, error);
}

imux_status imux_lend_device(imux_client *client, const void *data, size_t size, imux_buffer **buffer,
                             imux_error *error)
{
    REQUIRE(buffer);
    *buffer = NULL;
    REQUIRE(client);
    REQUIRE(data);
    struct wire_control_request loan = {.action = WIRE_LEND_DEVICE};
    imux_buffer wanted = {.kind = BUFFER_LOAN, .data = (char *)data, .size = size, .memory = IMUX_DEVICE};
    TRY(device_export(data, size, &loan, &wanted.offset, error));
    return lend(client, &loan, -1, wanted, buffer, error);
}

/* A loan of device memory keeps the sockets open after imux_close, so that this can still wait. */
static imux_status unregister(imux_buffer *buffer, imux_error *error)
{
    const struct connection *connection = buffer->connection;
    if (buffer->references > 1 && connection->is_current)
        waiting_poll(connection->client);
    if (buffer->references > 1)
        return error_set(error, IMUX_WOULD_BLOCK,
                         "a request, or imux_retain, still refers to the lent memory");
    imux_error failure;
    struct control_request request = {.message = {.action = WIRE_RECLAIM, .id = buffer->id}, .file = -1};
    /* Giving up would leave the caller not knowing whether it may free the memory. */
    imux_status status = control_request_run(connection, &request, NEVER, &failure);
    return status == IMUX_OK || status == IMUX_BROKER_LOST ? IMUX_OK : error_copy(error, &failure);
}

static imux_status reclaim(imux_buffer *buffer, imux_error *error)
{
    if (buffer->kind != BUFFER_LOAN)
        return error_set(error, IMUX_INVALID_ARGUMENT, "the buffer is not lent memory");
    struct connection *connection = buffer->connection;
    connection->pins++;
    imux_status status = connection->channel.control >= 0 ? unregister(buffer, error) : IMUX_OK;
    connection_unpin(connection);
    TRY(status);
    buffer->id = 0;
    buffer_release(buffer);
    return IMUX_OK;
}

imux_status imux_reclaim(imux_buffer *buffer, imux_error *error)
{
    REQUIRE(buffer);
    imux_client *client = buffer->connection->client;
    pthread_mutex_lock(&client->lock);
    imux_status status = reclaim(buffer, error);
    client_leave(client);
    return status;
}
