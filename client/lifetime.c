#include "client/lifetime.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "client/buffer.h"
#include "client/connecting.h"
#include "client/forks.h"
#include "client/pending_request.h"
#include "client/teardown.h"
#include "shared/util/error.h"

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
    client_poll_if_stale(client);
    return finish_entering(client, client_is_connected(client), timeout_ms, error);
}

imux_status client_enter_offline(imux_client *client, int timeout_ms, imux_error *error)
{
    pthread_mutex_lock(&client->lock);
    return finish_entering(client, client_has_own_connection(client), timeout_ms, error);
}

void client_leave(imux_client *client)
{
    if (client->needs_teardown)
        teardown_run(client);
    bool is_unused = client->references == 0;
    pthread_mutex_unlock(&client->lock);
    if (!is_unused)
        return;
    forks_remove(client);
    pending_request_free_spares(client);
    buffer_free_spares(client);
    room_destroy(&client->room);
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
                           .poller = POLLER_INITIAL,
                           .descriptor = DESCRIPTOR_CLOSED,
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
    room_init(&client->room);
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
    descriptor_close(&client->descriptor);
    polling_reset(&client->poller);
    client_drop_connection(client);
    client->references--;
    client_leave(client);
}
