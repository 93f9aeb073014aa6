#include "client/client.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "client/buffer.h"
#include "client/completion.h"
#include "client/stream_holds.h"
#include "client/waiting.h"
#include "shared/clock.h"
#include "shared/error.h"

enum { ONE_ATTEMPT_MS = 10000 };

#define FIRST_RETRY (200 * MICROSECOND)
#define LONGEST_RETRY (20 * MILLISECOND)

/* No broker restarts in less, so a connection that was alive this recently has not been replaced. */
#define TRUSTED_TIME (2 * MILLISECOND)

/* What the broker knows this process by, across its connections. A pid means nothing in another namespace. */
static uint64_t sender;

/* Taken before any client's lock. */
static pthread_mutex_t registry_lock = PTHREAD_MUTEX_INITIALIZER;
static struct list registry = {&registry, &registry};

static void before_fork(void)
{
    pthread_mutex_lock(&registry_lock);
    list_for_each(imux_client, client, &registry, link)
        pthread_mutex_lock(&client->lock);
}

static void after_fork(void)
{
    list_for_each(imux_client, client, &registry, link)
        pthread_mutex_unlock(&client->lock);
    pthread_mutex_unlock(&registry_lock);
}

/* Also in a forked child, where the threads that were waiting do not exist. */
static void forget_threads(imux_client *client)
{
    waiting_init(client);
    client->is_calling = client->is_connecting = false;
    client->placing = 0;
    pthread_cond_init(&client->call_ended, NULL);
}

static void choose_sender(void)
{
    sender = (uint64_t)clock_now() ^ ((uint64_t)getpid() & 0xffff);
}

static void after_fork_in_child(void)
{
    choose_sender();
    list_for_each(imux_client, client, &registry, link) {
        forget_threads(client);
        waiting_close_descriptor(client);
        list_for_each(struct connection, connection, &client->connections, link)
            connection_disown(connection);
    }
    after_fork();
}

static void watch_forks(void)
{
    choose_sender();
    pthread_atfork(before_fork, after_fork, after_fork_in_child);
}

static void retire(struct connection *connection)
{
    stream_holds_end(connection);
    connection->is_current = false;
    connection_trim(connection);
}

static void drop_connection(imux_client *client)
{
    struct connection *connection = client->connection;
    if (!connection || !connection->is_current)
        return;
    completions_abandon(client);
    retire(connection);
}

static bool has_own_connection(const imux_client *client)
{
    return client->connection && !client->connection->is_inherited;
}

bool client_is_connected(const imux_client *client)
{
    return has_own_connection(client) && client->connection->end.status == IMUX_OK;
}

void client_adopt(imux_client *client, struct connection *connection)
{
    struct connection *ended = has_own_connection(client) ? client->connection : NULL;
    if (ended)
        waiting_update_descriptor(client);
    connection->is_current = true;
    client->connection = connection;
    client->connections_ever++;
    waiting_resume(client);
    if (ended)
        retire(ended);
}

int64_t client_handshake_deadline(int timeout_ms)
{
    return clock_deadline(timeout_ms ? timeout_ms : ONE_ATTEMPT_MS);
}

/* A second is far longer than a broker that is running takes to answer. */
int64_t client_attempt_deadline(const imux_client *client, int64_t deadline)
{
    return client->interrupted ? MIN(clock_now() + SECOND, deadline) : deadline;
}

void client_misused(const char *message)
{
    log_line("%s", message);
    abort();
}

imux_status client_check_interruption(imux_client *client, imux_error *error)
{
    if (!client->interrupted)
        return IMUX_OK;
    pthread_mutex_unlock(&client->lock);
    bool stops = client->interrupted(client->user);
    pthread_mutex_lock(&client->lock);
    return stops ? error_set(error, IMUX_INTERRUPTED, "the wait was interrupted") : IMUX_OK;
}

static void pause_unlocked(imux_client *client, int64_t time)
{
    struct timespec length = clock_timespec(time);
    pthread_mutex_unlock(&client->lock);
    nanosleep(&length, NULL);
    pthread_mutex_lock(&client->lock);
}

/* Threads take turns, since each attempt takes one of the broker's slots. */
static imux_status attempt(imux_client *client, int64_t deadline, imux_error *error)
{
    if (client->is_connecting)
        return error_set(error, IMUX_TIMEOUT, "the broker did not answer in time");
    if (!has_own_connection(client))
        drop_connection(client);
    client->is_connecting = true;
    client->hello.sender = sender;
    imux_status status = connection_open(client, client_attempt_deadline(client, deadline), error);
    client->is_connecting = false;
    return status;
}

imux_status client_connect_again(imux_client *client, int timeout_ms, imux_error *error)
{
    if (has_own_connection(client) && client->connection->end.status == IMUX_EVICTED)
        return error_copy(error, &client->connection->end);
    /* A caller that will wait for any result has not chosen to wait for a broker that never returns. */
    timeout_ms = timeout_ms < 0 ? client->connect_timeout_ms : timeout_ms;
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
        bool may_succeed = status == IMUX_TIMEOUT || (status == IMUX_UNAVAILABLE && timeout_ms != 0);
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
static void listen_if_stale(imux_client *client)
{
    int64_t now = clock_now();
    if (now - client->last_heard < TRUSTED_TIME || !client_is_connected(client))
        return;
    waiting_look(client);
    client->last_heard = now;
}

static imux_status finish_entering(imux_client *client, bool is_ready, int timeout_ms, imux_error *error)
{
    imux_status status = is_ready ? IMUX_OK : client_connect_again(client, timeout_ms, error);
    if (status != IMUX_OK)
        pthread_mutex_unlock(&client->lock);
    return status;
}

imux_status client_enter(imux_client *client, int timeout_ms, imux_error *error)
{
    pthread_mutex_lock(&client->lock);
    listen_if_stale(client);
    return finish_entering(client, client_is_connected(client), timeout_ms, error);
}

imux_status client_enter_as_it_is(imux_client *client, int timeout_ms, imux_error *error)
{
    pthread_mutex_lock(&client->lock);
    return finish_entering(client, has_own_connection(client), timeout_ms, error);
}

void client_leave(imux_client *client)
{
    bool is_unused = client->references == 0;
    pthread_mutex_unlock(&client->lock);
    if (!is_unused)
        return;
    pthread_mutex_lock(&registry_lock);
    list_remove(&client->link);
    pthread_mutex_unlock(&registry_lock);
    ticket_free_spares(client);
    buffer_free_spares(client);
    pthread_cond_destroy(&client->call_ended);
    pthread_mutex_destroy(&client->lock);
    free(client);
}

static imux_status write_hello(struct wire_hello *hello, const imux_options *options, imux_error *error)
{
    const char *name = options->name ? options->name : program_invocation_short_name;
    const char *class_name = options->class_name ? options->class_name : "";
    if (strlen(class_name) > IMUX_MAX_NAME || (options->name && strlen(name) > IMUX_MAX_NAME))
        return error_set(error, IMUX_INVALID_ARGUMENT, "the name of a client or class has at most %d bytes",
                         IMUX_MAX_NAME);
    *hello = (struct wire_hello){.version = WIRE_VERSION, .role = WIRE_ROLE_CLIENT};
    snprintf(hello->name, sizeof hello->name, "%s", name);
    snprintf(hello->class_name, sizeof hello->class_name, "%s", class_name);
    return IMUX_OK;
}

static imux_status create(const imux_options *options, int timeout_ms, imux_client **created,
                          imux_error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    imux_client draft = {.references = 1,
                         .event_loop = -1,
                         .event = -1,
                         .polled = -1,
                         .connect_timeout_ms = timeout_ms,
                         .interrupted = options->interrupted,
                         .user = options->user};
    TRY(socket_paths_init(&draft.paths, options->socket, error));
    TRY(write_hello(&draft.hello, options, error));
    imux_client *client = *created = malloc(sizeof *client);
    if (!client)
        return error_from_errno(error, "cannot allocate a client");
    *client = draft;
    pthread_mutex_init(&client->lock, NULL);
    list_init(&client->connections);
    list_init(&client->ready);
    list_init(&client->spare_tickets);
    list_init(&client->spare_buffers);
    forget_threads(client);
    pthread_once(&once, watch_forks);
    pthread_mutex_lock(&registry_lock);
    list_append(&registry, &client->link);
    pthread_mutex_unlock(&registry_lock);
    return IMUX_OK;
}

imux_status imux_connect(const imux_options *options, int timeout_ms, imux_client **client, imux_error *error)
{
    REQUIRE(client);
    *client = NULL;
    imux_client *created;
    TRY(create(options ? options : &(imux_options){.socket = NULL}, timeout_ms, &created, error));
    imux_status status = client_enter(created, timeout_ms, error);
    if (status != IMUX_OK) {
        imux_close(created);
        return status;
    }
    client_leave(created);
    *client = created;
    return IMUX_OK;
}

void imux_close(imux_client *client)
{
    if (!client)
        return;
    pthread_mutex_lock(&client->lock);
    waiting_close_descriptor(client);
    drop_connection(client);
    client->references--;
    client_leave(client);
}
