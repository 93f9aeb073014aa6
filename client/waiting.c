#include "client/waiting.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "client/completion.h"
#include "client/framing.h"
#include "shared/protocol/futex.h"
#include "shared/util/clock.h"
#include "shared/util/error.h"

/* Sleeping and waking costs up to 50 us, so a wait several times as long gains little from spinning. */
#define LONGEST_SPIN (200 * MICROSECOND)
#define LONGEST_FUTEX_WAIT (10 * MILLISECOND)
#define SHORTEST_SPIN (10 * MICROSECOND)

#define INTERRUPTION_PERIOD (50 * MILLISECOND)

struct waiter {
    struct list link;
    pthread_cond_t wake;
    wait_condition *is_over;
    const void *context;
};

void waiting_init(imux_client *client)
{
    list_init(&client->waiters);
    client->has_leader = false;
    client->spin_time = LONGEST_SPIN;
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

/* The broker writes a completion and then reads this flag; with a fence each, one of us sees the other. */
static void ask_for_wakeup(const struct connection *connection)
{
    atomic_store_explicit(&connection->shm->socket_waiting, 1, memory_order_relaxed);
    full_fence();
}

/* A socket that has hung up would keep the descriptor readable. */
static bool poll_live_socket(imux_client *client)
{
    int live = client_is_connected(client) ? client->connection->channel.control : -1;
    if (client->event_loop < 0 || live == client->polled)
        return true;
    if (client->polled >= 0)
        epoll_ctl(client->event_loop, EPOLL_CTL_DEL, client->polled, NULL);
    client->polled = live;
    return live < 0 ||
           epoll_ctl(client->event_loop, EPOLL_CTL_ADD, live, &(struct epoll_event){.events = EPOLLIN}) == 0;
}

static void show_ready(imux_client *client)
{
    bool is_ready = !list_is_empty(&client->ready);
    eventfd_t ignored;
    if (client->event_loop < 0 || is_ready == client->event_is_set)
        return;
    client->event_is_set = is_ready;
    if (is_ready)
        eventfd_write(client->event, 1);
    else
        eventfd_read(client->event, &ignored);
}

void waiting_update_descriptor(imux_client *client)
{
    if (client->event_loop >= 0 && !client->has_leader && list_is_empty(&client->ready)) {
        read_wakeups_and_take(client, true);
        ask_for_wakeup(client->connection);
        take(client);
    }
    poll_live_socket(client);
    show_ready(client);
}

static void promote_follower(imux_client *client)
{
    struct waiter *successor = list_first(&client->waiters, struct waiter, link);
    if (successor && !client->has_leader)
        pthread_cond_signal(&successor->wake);
}

void waiting_resume(imux_client *client)
{
    static const imux_error reason = {IMUX_BROKER_LOST, false, "cannot poll the new connection"};
    if (!poll_live_socket(client))
        completions_fail_all(client->connection, &reason);
    /* A leader that is still leaving the old connection would not do it. */
    if (client->event_loop >= 0)
        ask_for_wakeup(client->connection);
    promote_follower(client);
}

void waiting_poll(imux_client *client)
{
    if (client->has_leader)
        take(client);
    else
        read_wakeups_and_take(client, true);
    waiting_update_descriptor(client);
}

/* The completion that the leader waits for, as noted under the lock. */
struct expected {
    const _Atomic uint64_t *entry;
    uint64_t least;
};

static bool has_arrived(struct expected expected)
{
    return atomic_load_explicit(expected.entry, memory_order_relaxed) >= expected.least;
}

static bool spin(imux_client *client, const struct wire_shm_header *shm, struct expected expected,
                 int64_t start, int64_t deadline)
{
    struct spinner *spinner = &client->spinner;
    bool is_contended = atomic_load_explicit(&shm->contended, memory_order_relaxed);
    int64_t spin_time = is_contended ? LONGEST_SPIN : client->spin_time;
    /* After a pause the cores are asleep, and waking one again would cost more than the run loses. */
    bool would_slow_the_run = client->cores_are_needed && start - client->last_wait_end < LONGEST_SPIN;
    if (spin_time < SHORTEST_SPIN || would_slow_the_run)
        return false;
    spinner_start(spinner, start);

    while (!has_arrived(expected)) {
        if (spinner->burnt >= spin_time || spinner->now >= deadline ||
            (!is_contended && spinner_would_lose_core(spinner)))
            return false;
        spinner_relax(spinner);
    }
    return true;
}

/* A futex is quicker than the socket, but would not tell of the broker's death, so the futex wait is short.
 */
static bool wait_on_futex(imux_client *client, struct wire_shm_header *shm, struct expected expected,
                          int64_t deadline)
{
    int64_t time = MIN(deadline - clock_now(), LONGEST_FUTEX_WAIT);
    if (time <= 0 || client->last_wait > LONGEST_FUTEX_WAIT)
        return false;
    atomic_store_explicit(&shm->futex_waiting, 1, memory_order_relaxed);
    full_fence();
    if (!has_arrived(expected))
        futex_wait(&shm->futex_waiting, 1, time);
    atomic_store_explicit(&shm->futex_waiting, 0, memory_order_relaxed);
    return has_arrived(expected);
}

static void wait_on_socket(const struct connection *connection, struct expected expected, int64_t deadline)
{
    ask_for_wakeup(connection);
    if (!has_arrived(expected))
        socket_wait(connection->channel.control, POLLIN, deadline, NULL);
    atomic_store_explicit(&connection->shm->socket_waiting, 0, memory_order_relaxed);
}

/* Returns whether it slept on the socket, and so has a wake-up or a hang-up to read. */
static bool wait_unlocked(imux_client *client, const struct connection *connection, struct expected expected,
                          int64_t deadline, int64_t *now)
{
    int64_t start = clock_now();
    bool has_spun = spin(client, connection->shm, expected, start, deadline);
    bool sleeps = !has_spun && !wait_on_futex(client, connection->shm, expected, deadline);
    if (sleeps)
        wait_on_socket(connection, expected, deadline);
    *now = has_spun ? client->spinner.now : clock_now();
    client->last_wait = *now - start;
    client->last_wait_end = *now;
    bool spinning_pays = client->last_wait < (has_spun ? 2 : 1) * LONGEST_SPIN;
    client->spin_time = spinning_pays ? LONGEST_SPIN : client->spin_time / 2;
    return sleeps;
}

/* Returns false once the deadline has passed. */
static bool lead(imux_client *client, int64_t deadline)
{
    struct connection *connection = connection_pin(client);
    struct expected expected = {connection_next_entry(connection),
                                wire_completion_entry(connection->completions, 0)};
    show_ready(client);
    client->has_leader = true;
    pthread_mutex_unlock(&client->lock);
    int64_t now;
    bool has_slept = wait_unlocked(client, connection, expected, deadline, &now);
    pthread_mutex_lock(&client->lock);
    client->has_leader = false;
    connection_unpin(connection);
    /* Anything after the first wake-up would end the next sleep at once. */
    if (has_slept)
        read_wakeups_and_take(client, false);
    else
        take(client);
    client->last_seen_alive = now;
    return now < deadline;
}

static bool follow(imux_client *client, struct waiter waiter, int64_t deadline)
{
    struct timespec until = clock_timespec(deadline);
    pthread_cond_init(&waiter.wake, NULL);
    list_append(&client->waiters, &waiter.link);
    bool in_time = pthread_cond_clockwait(&waiter.wake, &client->lock, CLOCK_MONOTONIC, &until) == 0;
    list_remove(&waiter.link);
    pthread_cond_destroy(&waiter.wake);
    return in_time;
}

static bool wait_for(imux_client *client, wait_condition *is_over, const void *context, int64_t deadline)
{
    for (bool in_time = true; in_time && !is_over(client, context);)
        in_time = client->has_leader || !client_is_connected(client)
                      ? follow(client, (struct waiter){.is_over = is_over, .context = context}, deadline)
                      : lead(client, deadline);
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

void waiting_close_descriptor(imux_client *client)
{
    if (client->event_loop >= 0)
        close(client->event_loop);
    if (client->event >= 0)
        close(client->event);
    client->event_loop = client->event = client->polled = -1;
    client->event_is_set = false;
}

/* The socket alone would not do: a thread in imux_infer may take the wake-up for a result of imux_submit. */
static imux_status open_descriptor(imux_client *client, imux_error *error)
{
    struct epoll_event readable = {.events = EPOLLIN};
    if ((client->event_loop = epoll_create1(EPOLL_CLOEXEC)) >= 0 &&
        (client->event = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) >= 0 &&
        epoll_ctl(client->event_loop, EPOLL_CTL_ADD, client->event, &readable) == 0 &&
        poll_live_socket(client))
        return IMUX_OK;
    imux_status status = error_from_errno(error, "cannot create the descriptor");
    waiting_close_descriptor(client);
    return status;
}

imux_status imux_descriptor(imux_client *client, int *descriptor, imux_error *error)
{
    REQUIRE(client);
    REQUIRE(descriptor);
    TRY(client_enter_offline(client, client->connect_timeout_ms, error));
    imux_status status = client->event_loop < 0 ? open_descriptor(client, error) : IMUX_OK;
    waiting_update_descriptor(client);
    *descriptor = client->event_loop;
    client_leave(client);
    return status;
}
