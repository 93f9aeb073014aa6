#include "client/waiting.h"

#include "client/completion.h"
#include "shared/util/clock.h"
#include "shared/util/error.h"

/* How often the user's `interrupted` callback is asked, as infermux.h promises. */
#define INTERRUPTION_PERIOD (50 * MILLISECOND)

struct waiter {
    struct list link;
    wait_condition *is_over;
    const void *context;
    pthread_cond_t wake;       /* while it follows */
    struct poll_target target; /* while it leads */
};

void waiting_init(imux_client *client)
{
    list_init(&client->waiters);
    client->leader = NULL;
    polling_reset(&client->poller);
}

static void wake_satisfied(imux_client *client)
{
    list_for_each(struct waiter, waiter, &client->waiters, link)
        if (waiter->is_over(client, waiter->context))
            pthread_cond_signal(&waiter->wake);
}

static void take(imux_client *client)
{
    completions_take(client->connection);
    wake_satisfied(client);
}

static void read_wakeups_and_take(imux_client *client, bool drains)
{
    struct connection *connection = client->connection;
    imux_error reason;
    bool has_hung_up = channel_read_wakeups(&connection->channel, drains, &reason) != IMUX_OK;
    completions_take(connection);
    if (has_hung_up)
        completions_fail_all(connection, &reason);
    wake_satisfied(client);
}

/* A socket that has hung up would keep the descriptor readable. */
static int live_socket(const imux_client *client)
{
    return client_is_connected(client) ? client->connection->channel.control : -1;
}

static void show_ready(imux_client *client)
{
    if (descriptor_is_open(&client->descriptor))
        descriptor_signal(&client->descriptor, client->has_room_event || !list_is_empty(&client->ready));
}

void waiting_update_descriptor(imux_client *client)
{
    if (!descriptor_is_open(&client->descriptor))
        return;
    if (!client->leader && list_is_empty(&client->ready)) {
        read_wakeups_and_take(client, true);
        polling_ask_for_wakeup(client->connection->shm);
        take(client);
    }
    descriptor_set_socket(&client->descriptor, live_socket(client));
    show_ready(client);
}

imux_status waiting_open_descriptor(imux_client *client, imux_error *error)
{
    if (!descriptor_is_open(&client->descriptor))
        TRY(descriptor_open(&client->descriptor, live_socket(client), error));
    waiting_update_descriptor(client);
    return IMUX_OK;
}

static void promote_follower(imux_client *client)
{
    struct waiter *successor = list_first(&client->waiters, struct waiter, link);
    if (successor && !client->leader)
        pthread_cond_signal(&successor->wake);
}

void waiting_resume(imux_client *client)
{
    static const imux_error reason = {IMUX_BROKER_LOST, false, "cannot poll the new connection"};
    if (descriptor_is_open(&client->descriptor)) {
        if (!descriptor_set_socket(&client->descriptor, live_socket(client)))
            completions_fail_all(client->connection, &reason);
        /* A leader that is still leaving the old connection would not do it. */
        polling_ask_for_wakeup(client->connection->shm);
    }
    promote_follower(client);
}

void waiting_announce_room(imux_client *client)
{
    bool is_wanted = client_wants_room(client);
    client_note_progress(client);
    if (!is_wanted)
        return;
    const struct waiter *leader = client->leader;
    if (leader && leader->is_over(client, leader->context))
        polling_wake(&client->poller, &leader->target);
    wake_satisfied(client);
    show_ready(client);
}

/* The descriptor is reset at once, so that edge-triggered epoll sees whatever comes next. */
void waiting_clear_room_event(imux_client *client)
{
    client->has_room_event = false;
    show_ready(client);
}

void waiting_poll(imux_client *client)
{
    if (client->leader)
        take(client);
    else
        read_wakeups_and_take(client, true);
    waiting_update_descriptor(client);
}

/* Returns false once the deadline has passed. */
static bool lead(imux_client *client, struct waiter *waiter, int64_t deadline)
{
    struct connection *connection = connection_pin(client);
    waiter->target = (struct poll_target){.shm = connection->shm,
                                          .socket = connection->channel.control,
                                          .entry = connection_next_entry(connection),
                                          .least = wire_completion_entry(connection->completions, 0),
                                          .is_wakeable = client_wants_room(client)};
    polling_prepare(&client->poller, &waiter->target);
    show_ready(client);
    client->leader = waiter;
    pthread_mutex_unlock(&client->lock);
    int64_t now;
    bool has_slept = polling_wait(&client->poller, &waiter->target, deadline, &now);
    pthread_mutex_lock(&client->lock);
    client->leader = NULL;
    connection_unpin(connection);
    /* Anything after the first wake-up would end the next sleep at once. */
    if (has_slept)
        read_wakeups_and_take(client, false);
    else
        take(client);
    client->last_seen_alive = now;
    return now < deadline;
}

static bool follow(imux_client *client, struct waiter *waiter, int64_t deadline)
{
    struct timespec until = clock_timespec(deadline);
    pthread_cond_init(&waiter->wake, NULL);
    list_append(&client->waiters, &waiter->link);
    bool in_time = pthread_cond_clockwait(&waiter->wake, &client->lock, CLOCK_MONOTONIC, &until) == 0;
    list_remove(&waiter->link);
    pthread_cond_destroy(&waiter->wake);
    return in_time;
}

static bool wait_for(imux_client *client, wait_condition *is_over, const void *context, int64_t deadline)
{
    struct waiter waiter = {.is_over = is_over, .context = context};
    for (bool in_time = true; in_time && !is_over(client, context);)
        in_time = client->leader || !client_is_connected(client) ? follow(client, &waiter, deadline)
                                                                 : lead(client, &waiter, deadline);
    promote_follower(client);
    return is_over(client, context);
}

imux_status waiting_until(imux_client *client, wait_condition *is_over, const void *context, int64_t deadline,
                          imux_error *error)
{
    for (;;) {
        int64_t stop = client->interrupted ? MIN(clock_now() + INTERRUPTION_PERIOD, deadline) : deadline;
        if (wait_for(client, is_over, context, stop))
            return IMUX_OK;
        if (stop == deadline)
            return IMUX_TIMEOUT;
        waiting_update_descriptor(client);
        TRY(client_check_interruption(client, error));
    }
}

static bool has_ended(const imux_client *client, const void *connection)
{
    (void)client;
    return ((const struct connection *)connection)->end.status != IMUX_OK;
}

void waiting_for_end(const struct connection *connection)
{
    wait_for(connection->client, has_ended, connection, NEVER);
    waiting_update_descriptor(connection->client);
}
