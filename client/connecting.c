#include "client/connecting.h"

#include "client/completion.h"
#include "client/forks.h"
#include "client/teardown.h"
#include "client/waiting.h"
#include "shared/util/clock.h"
#include "shared/util/error.h"

#define FIRST_RETRY (200 * MICROSECOND)
#define LONGEST_RETRY (20 * MILLISECOND)

/* No broker restarts in less, so a connection that was alive this recently has not been replaced. */
#define TRUSTED_TIME (2 * MILLISECOND)

static void retire(struct connection *connection)
{
    connection->is_current = false;
    connection_trim(connection);
}

void client_drop_connection(imux_client *client)
{
    struct connection *connection = client->connection;
    if (!connection || !connection->is_current)
        return;
    completions_abandon(client);
    retire(connection);
}

/* Makes a connection that has just been opened the current one. */
static void adopt(imux_client *client, struct connection *connection)
{
    struct connection *ended = client_has_own_connection(client) ? client->connection : NULL;
    if (ended)
        waiting_update_descriptor(client);
    connection->is_current = true;
    client->connection = connection;
    room_reset(&client->room, connection->window, &connection->arenas[IMUX_HOST].inputs,
               &connection->arenas[IMUX_DEVICE].inputs);
    waiting_resume(client);
    if (ended)
        retire(ended);
}

static void pause_unlocked(imux_client *client, int64_t time)
{
    struct timespec length = clock_timespec(time);
    pthread_mutex_unlock(&client->lock);
    nanosleep(&length, NULL);
    pthread_mutex_lock(&client->lock);
}

/* Threads try one at a time, since each attempt takes one of the broker's slots. */
static imux_status attempt(imux_client *client, int64_t deadline, imux_error *error)
{
    if (client->is_connecting)
        return error_set(error, IMUX_TIMEOUT, "the broker did not answer in time");
    if (!client_has_own_connection(client))
        client_drop_connection(client);
    client->is_connecting = true;
    client->hello.sender = forks_sender();
    struct connection *connection;
    imux_status status =
        connection_open(client, client_attempt_deadline(client, deadline), &connection, error);
    client->is_connecting = false;
    if (status == IMUX_OK)
        adopt(client, connection);
    /* The broker may need the old device arena back before it can lease one to the new connection. */
    teardown_run(client);
    return status;
}

imux_status client_connect_again(imux_client *client, int timeout_ms, imux_error *error)
{
    if (client_has_own_connection(client) && client->connection->end.status == IMUX_EVICTED)
        return error_copy(error, &client->connection->end);
    /* A caller that will wait for any result waits for a broker that is starting, but not for an absent one.
     */
    bool has_no_timeout = timeout_ms < 0;
    timeout_ms = has_no_timeout ? client->connect_timeout_ms : timeout_ms;
    int64_t deadline = client_handshake_deadline(timeout_ms);
    imux_error last = {IMUX_OK};
    for (int64_t pause = FIRST_RETRY; !client_is_connected(client); pause = MIN(2 * pause, LONGEST_RETRY)) {
        imux_error failure;
        imux_status status = attempt(client, deadline, &failure);
        if (status == IMUX_OK)
            break;
        /* An attempt that the deadline cut short says less than the refusal before it. */
        if (status != IMUX_TIMEOUT || last.status == IMUX_OK)
            last = failure;
        int64_t now = clock_now();
        bool extends_deadline = has_no_timeout && client->got_retry;
        if (extends_deadline)
            deadline = client_handshake_deadline(timeout_ms);
        bool may_succeed =
            status == IMUX_TIMEOUT || (status == IMUX_UNAVAILABLE && (timeout_ms != 0 || extends_deadline));
        if (!may_succeed)
            return error_copy(error, &failure);
        if (now >= deadline)
            return error_copy(error, &last);
        pause_unlocked(client, MIN(pause, deadline - now));
        TRY(client_check_interruption(client, error));
    }
    return IMUX_OK;
}

/* A client that was idle through a restart must not send its next request to the dead broker. */
void client_poll_if_stale(imux_client *client)
{
    int64_t now = clock_now();
    if (now - client->last_seen_alive < TRUSTED_TIME || !client_is_connected(client))
        return;
    waiting_poll(client);
    client->last_seen_alive = now;
}
