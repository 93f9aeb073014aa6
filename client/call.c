#include "client/call.h"

#include <stdlib.h>
#include <unistd.h>

#include "client/control_request.h"
#include "client/waiting.h"
#include "shared/util/clock.h"
#include "shared/util/error.h"

static imux_status lock_calls(imux_client *client, int64_t deadline, imux_error *error)
{
    struct timespec until = clock_timespec(deadline);
    while (client->is_calling)
        if (pthread_cond_clockwait(&client->call_ended, &client->lock, CLOCK_MONOTONIC, &until) != 0)
            return error_set(error, IMUX_TIMEOUT, "the broker did not answer in time");
    client->is_calling = true;
    return IMUX_OK;
}

static void unlock_calls(imux_client *client)
{
    client->is_calling = false;
    pthread_cond_broadcast(&client->call_ended);
}

static imux_status exchange(struct connection *connection, enum wire_type type, const char *name,
                            int64_t deadline, struct reply *reply, imux_error *error)
{
    imux_client *client = connection->client;
    if (connection->end.status != IMUX_OK)
        return error_copy(error, &connection->end);
    imux_status status =
        channel_send_call(&connection->channel, type, name, name ? strlen(name) + 1 : 0, error);
    if (status == IMUX_OK) {
        pthread_mutex_unlock(&client->lock);
        status = channel_receive(&connection->channel, deadline, reply, error);
        pthread_mutex_lock(&client->lock);
    }
    if (status == IMUX_OK)
        return reply_outcome(reply, error);
    if (status != IMUX_TIMEOUT && status != IMUX_INVALID_ARGUMENT) {
        channel_end(&connection->channel);
        waiting_for_end(connection);
    }
    return status;
}

imux_status call_broker(imux_client *client, enum wire_type type, const char *name, int64_t deadline,
                        struct reply *reply, imux_error *error)
{
    for (;;) {
        int64_t stop = client_attempt_deadline(client, deadline);
        imux_error failure;
        imux_status status = lock_calls(client, stop, &failure);
        if (status == IMUX_OK) {
            struct connection *connection = connection_pin(client);
            status = exchange(connection, type, name, stop, reply, &failure);
            connection_unpin(connection);
            unlock_calls(client);
        }
        /* Asking twice does no harm. */
        if (status == IMUX_BROKER_LOST && clock_now() < deadline) {
            TRY(client_connect_again(client, clock_ms_until(deadline), error));
            continue;
        }
        if (status != IMUX_TIMEOUT || stop == deadline)
            return status == IMUX_OK ? IMUX_OK : error_copy(error, &failure);
        TRY(client_check_interruption(client, error));
    }
}

static imux_status ask_for_lease(struct connection *connection, int64_t deadline, struct wire_lease *lease,
                                 imux_error *error)
{
    struct reply reply = {.bytes = NULL};
    TRY(exchange(connection, WIRE_LEASE, NULL, deadline, &reply, error));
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
        TRY(lock_calls(client, deadline, error));
        imux_status status =
            device_open_was_tried(connection) ? IMUX_OK : open_device(connection, deadline, &failure);
        unlock_calls(client);
        if (status == IMUX_UNSUPPORTED || status == IMUX_CUDA_ERROR)
            connection->device_error = failure;
        else if (status != IMUX_OK)
            return error_copy(error, &failure);
    }
    return connection->arenas[IMUX_DEVICE].base ? IMUX_OK : error_copy(error, &connection->device_error);
}

imux_status call_for_device(imux_client *client, int64_t deadline, imux_error *error)
{
    struct connection *connection = connection_pin(client);
    imux_status status = open_device_once(connection, deadline, error);
    if (status == IMUX_OK && connection != client->connection)
        status = error_copy(error, &connection->end);
    connection_unpin(connection);
    return status;
}
