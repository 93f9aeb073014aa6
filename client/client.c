#include "client/client.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "client/buffer.h"
#include "client/forks.h"
#include "client/pending_request.h"
#include "client/waiting.h"
#include "shared/util/clock.h"
#include "shared/util/error.h"

enum { ONE_ATTEMPT_MS = 10000 };

int64_t client_handshake_deadline(int timeout_ms)
{
    return clock_deadline(timeout_ms ? timeout_ms : ONE_ATTEMPT_MS);
}

/* A second is far longer than a broker that is running takes to answer. */
int64_t client_attempt_deadline(const imux_client *client, int64_t deadline)
{
    return client->interrupted ? MIN(clock_now() + SECOND, deadline) : deadline;
}

void client_abort_on_misuse(const char *message)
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

void client_leave(imux_client *client)
{
    bool is_unused = client->references == 0;
    pthread_mutex_unlock(&client->lock);
    if (!is_unused)
        return;
    forks_remove(client);
    pending_request_free_spares(client);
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
    imux_client initial = {.references = 1,
                           .event_loop = -1,
                           .event = -1,
                           .polled = -1,
                           .connect_timeout_ms = timeout_ms,
                           .interrupted = options->interrupted,
                           .user = options->user};
    TRY(socket_paths_init(&initial.paths, options->socket, error));
    TRY(write_hello(&initial.hello, options, error));
    imux_client *client = *created = malloc(sizeof *client);
    if (!client)
        return error_from_errno(error, "cannot allocate a client");
    *client = initial;
    pthread_mutex_init(&client->lock, NULL);
    list_init(&client->connections);
    list_init(&client->ready);
    list_init(&client->spare_requests);
    list_init(&client->spare_buffers);
    forks_add(client);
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
    client_drop_connection(client);
    client->references--;
    client_leave(client);
}
