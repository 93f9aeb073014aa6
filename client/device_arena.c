#include "client/device_arena.h"

#include <stdlib.h>
#include <unistd.h>

#include "client/call.h"
#include "client/control_request.h"
#include "shared/util/error.h"

static imux_status ask_for_lease(struct connection *connection, int64_t deadline, struct wire_lease *lease,
                                 imux_error *error)
{
    struct reply reply = {.bytes = NULL};
    TRY(call_exchange(connection, WIRE_LEASE, NULL, deadline, &reply, error));
    wire_get(&reply.reader, lease, sizeof *lease);
    free(reply.bytes);
    return wire_finished(&reply.reader)
               ? IMUX_OK
               : error_set(error, IMUX_PROTOCOL_ERROR, "the broker sent a malformed lease");
}

static imux_status map_unlocked(struct connection *connection, const struct wire_lease *lease, int file,
                                char **base, imux_error *error)
{
    pthread_mutex_unlock(&connection->client->lock);
    imux_status status = device_context_open(&connection->device, lease, file, base, error);
    pthread_mutex_lock(&connection->client->lock);
    return status;
}

/* CUDA IPC can fail for one client alone, as between containers, so only trying tells. */
static imux_status map_lease(struct connection *connection, const struct wire_lease *lease, int64_t deadline,
                             char **base, imux_error *error)
{
    imux_error by_ipc = {IMUX_OK};
    if (!lease->is_vmm &&
        (map_unlocked(connection, lease, -1, base, &by_ipc) != IMUX_CUDA_ERROR || by_ipc.fatal))
        return by_ipc.status == IMUX_OK ? IMUX_OK : error_copy(error, &by_ipc);
    struct control_request request = {.message.action = WIRE_LEASE_AS_DESCRIPTOR, .file = -1};
    imux_status status = control_request_run(connection, &request, deadline, error);
    if (status == IMUX_OK)
        status = map_unlocked(connection, lease, request.reply_file, base, error);
    if (request.reply_file >= 0)
        close(request.reply_file);
    if (status != IMUX_OK && !lease->is_vmm)
        error_add_context(error, "%s; and then", by_ipc.message);
    return status;
}

/* The driver's calls take up to seconds, so other threads keep the lock meanwhile. */
static imux_status open_device(struct connection *connection, int64_t deadline, imux_error *error)
{
    imux_client *client = connection->client;
    struct wire_lease lease;
    struct arena arena = {.base = NULL};
    pthread_mutex_unlock(&client->lock);
    imux_status status = cuda_load(error);
    pthread_mutex_lock(&client->lock);
    TRY(status);
    /* An arena can change to VMM only once the broker knows that it is empty. */
    connection_flush_releases(connection);
    TRY(ask_for_lease(connection, deadline, &lease, error));
    arena.layout = lease.arena;
    TRY(ranges_init(&arena.inputs, arena.layout.input.size, IMUX_DEVICE, error));
    status = map_lease(connection, &lease, deadline, &arena.base, error);
    if (status != IMUX_OK) {
        ranges_destroy(&arena.inputs);
        return status;
    }
    /* Outputs that were told to stay may be there already. */
    arena.buffer_count = connection->arenas[IMUX_DEVICE].buffer_count;
    connection->arenas[IMUX_DEVICE] = arena;
    return IMUX_OK;
}

static bool device_open_was_tried(const struct connection *connection)
{
    return connection->arenas[IMUX_DEVICE].base || connection->device_error.status != IMUX_OK;
}

static imux_status open_device_once(struct connection *connection, int64_t deadline, imux_error *error)
{
    imux_client *client = connection->client;
    if (!device_open_was_tried(connection)) {
        imux_error failure = {IMUX_OK};
        TRY(call_lock(client, deadline, error));
        imux_status status =
            device_open_was_tried(connection) ? IMUX_OK : open_device(connection, deadline, &failure);
        call_unlock(client);
        if (status == IMUX_UNSUPPORTED || status == IMUX_CUDA_ERROR)
            connection->device_error = failure;
        else if (status != IMUX_OK)
            return error_copy(error, &failure);
    }
    return connection->arenas[IMUX_DEVICE].base ? IMUX_OK : error_copy(error, &connection->device_error);
}

imux_status device_arena_open(imux_client *client, int64_t deadline, imux_error *error)
{
    struct connection *connection = connection_pin(client);
    imux_status status = open_device_once(connection, deadline, error);
    if (status == IMUX_OK && connection != client->connection)
        status = error_copy(error, &connection->end);
    connection_unpin(connection);
    return status;
}
