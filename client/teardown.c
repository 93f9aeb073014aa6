#include "client/teardown.h"

#include "client/stream_holds.h"

static void close_device_arena(struct connection *connection)
{
    char *base = connection->arenas[IMUX_DEVICE].base;
    connection->arenas[IMUX_DEVICE].base = NULL;
    pthread_mutex_unlock(&connection->client->lock);
    bool is_closed = device_context_close(&connection->device, base);
    pthread_mutex_lock(&connection->client->lock);
    connection->device_close_failed = !is_closed;
}

/* The list may change at each unlock, so each step searches it anew. */
static struct connection *find_next(const imux_client *client)
{
    list_for_each(struct connection, connection, &client->connections, link)
        if (connection_needs_teardown(connection))
            return connection;
    return NULL;
}

void teardown_run(imux_client *client)
{
    for (struct connection *connection; (connection = find_next(client));) {
        connection->pins++;
        if (connection_has_events(connection))
            stream_holds_end(connection);
        else
            close_device_arena(connection);
        connection_unpin(connection);
    }
    client->needs_teardown = false;
}
