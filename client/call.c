#include "client/call.h"

#include "client/connecting.h"
#include "client/waiting.h"
#include "shared/util/clock.h"
#include "shared/util/error.h"

imux_status call_lock(imux_client *client, int64_t deadline, imux_error *error)
{
    struct timespec until = clock_timespec(deadline);
    while (client->is_calling)
        if (pthread_cond_clockwait(&client->call_ended, &client->lock, CLOCK_MONOTONIC, &until) != 0)
            return error_set(error, IMUX_TIMEOUT, "the broker did not answer in time");
    client->is_calling = true;
    return IMUX_OK;
}

void call_unlock(imux_client *client)
{
    client->is_calling = false;
    pthread_cond_broadcast(&client->call_ended);
}

imux_status call_exchange(struct connection *connection, enum wire_type type, const char *name,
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
        imux_status status = call_lock(client, stop, &failure);
        if (status == IMUX_OK) {
            struct connection *connection = connection_pin(client);
            status = call_exchange(connection, type, name, stop, reply, &failure);
            connection_unpin(connection);
            call_unlock(client);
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
