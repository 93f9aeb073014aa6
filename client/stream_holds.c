#include "client/stream_holds.h"

#include <stdlib.h>

#include "client/buffer.h"
#include "shared/util/error.h"

struct stream_hold {
    struct list link; /* in the connection's `stream_holds` or `spare_holds` */
    CUevent event;
    imux_buffer *buffer;
};

static void drop(struct connection *connection, struct stream_hold *hold)
{
    list_remove(&hold->link);
    list_prepend(&connection->spare_holds, &hold->link);
    buffer_release(hold->buffer);
}

/* An error counts as passed: the stream's context then runs nothing any more. */
void stream_holds_collect(struct connection *connection)
{
    if (list_is_empty(&connection->stream_holds) ||
        device_context_enter(&connection->device, NULL) != IMUX_OK)
        return;
    list_for_each(struct stream_hold, hold, &connection->stream_holds, link)
        if (cuda.event_query(hold->event) != CUDA_ERROR_NOT_READY)
            drop(connection, hold);
    device_context_leave();
}

/*
 * False if there is none. Other threads may drop the hold meanwhile, and even reuse its event, but the
 * caller's pin keeps the event from being destroyed.
 */
static bool wait_for_oldest(struct connection *connection)
{
    struct stream_hold *oldest = list_first(&connection->stream_holds, struct stream_hold, link);
    if (!oldest || device_context_enter(&connection->device, NULL) != IMUX_OK)
        return false;
    CUevent event = oldest->event;
    pthread_mutex_unlock(&connection->client->lock);
    cuda.event_synchronize(event);
    pthread_mutex_lock(&connection->client->lock);
    device_context_leave();
    stream_holds_collect(connection);
    return true;
}

/* The user has released what only a stream holds, so it must not count against them. */
imux_status stream_holds_allocate(struct connection *connection, imux_tensor *tensor, imux_error *error)
{
    while (tensor->memory == IMUX_DEVICE && !list_is_empty(&connection->stream_holds)) {
        if (buffer_allocate(connection, tensor, NULL) == IMUX_OK)
            return IMUX_OK;
        if (!wait_for_oldest(connection))
            break;
    }
    return buffer_allocate(connection, tensor, error);
}

void stream_holds_end(struct connection *connection)
{
    while (!connection->is_inherited && wait_for_oldest(connection))
        continue;
    bool has_cuda = !connection->is_inherited && device_context_enter(&connection->device, NULL) == IMUX_OK;
    list_for_each(struct stream_hold, hold, &connection->stream_holds, link)
        drop(connection, hold);
    list_for_each(struct stream_hold, hold, &connection->spare_holds, link) {
        if (has_cuda)
            cuda.event_destroy(hold->event);
        list_remove(&hold->link);
        free(hold);
    }
    if (has_cuda)
        device_context_leave();
}

static imux_status add_spare(struct connection *connection, imux_error *error)
{
    struct stream_hold *hold = calloc(1, sizeof *hold);
    if (!hold)
        return error_from_errno(error, "cannot allocate an event's record");
    imux_status status =
        cuda_check(cuda.event_create(&hold->event, CU_EVENT_DISABLE_TIMING), "creating an event", error);
    if (status == IMUX_OK)
        list_append(&connection->spare_holds, &hold->link);
    else
        free(hold);
    return status;
}

static imux_status hold(imux_buffer *buffer, CUstream stream, imux_error *error)
{
    struct connection *connection = buffer->connection;

    if (list_is_empty(&connection->spare_holds))
        TRY(add_spare(connection, error));
    struct stream_hold *hold = CONTAINER_OF(connection->spare_holds.next, struct stream_hold, link);
    TRY(cuda_check(cuda.event_record(hold->event, stream), "recording an event on the stream", error));
    list_remove(&hold->link);
    list_append(&connection->stream_holds, &hold->link);
    hold->buffer = buffer;
    buffer->references++;
    return IMUX_OK;
}

imux_status stream_holds_add(imux_buffer *buffer, CUstream stream, imux_error *error)
{
    struct connection *connection = buffer->connection;
    if (buffer->memory != IMUX_DEVICE || buffer->kind == BUFFER_LOAN || !buffer->data ||
        connection->is_inherited)
        return error_set(error, IMUX_INVALID_ARGUMENT,
                         "the buffer is not in a device arena that this process has open");
    stream_holds_collect(connection);
    TRY(device_context_enter(&connection->device, error));
    imux_status status = hold(buffer, stream, error);
    device_context_leave();
    /* If the connection is retired, no later call would collect the hold, so this one's teardown must. */
    connection_trim(connection);
    return status;
}
