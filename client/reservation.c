#include "client/reservation.h"

#include "client/buffer.h"
#include "client/pending_request.h"
#include "client/stream_holds.h"
#include "client/waiting.h"
#include "shared/util/error.h"
#include "shared/util/tensor.h"

void reservation_withdraw(imux_client *client, imux_ticket *ticket)
{
    if (!ticket || !*ticket)
        return;
    if (room_leave(&client->room, *ticket))
        waiting_announce_room(client);
    *ticket = 0;
}

/* Returns false if the tensors are larger than their arena. Then they have nothing to wait for. */
static bool measure(const struct connection *connection, struct reservation *reservation)
{
    size_t *amounts = reservation->need.amounts;
    amounts[ROOM_SLOTS] = reservation->slot != NULL;
    for (size_t i = 0; i < reservation->tensor_count; i++) {
        const imux_tensor *tensor = reservation->tensors[i];
        if (tensor->size > connection->arenas[tensor->memory].inputs.capacity - amounts[tensor->memory]) {
            amounts[ROOM_HOST] = amounts[ROOM_DEVICE] = 0;
            return false;
        }
        amounts[tensor->memory] += tensor->size;
    }
    return true;
}

static imux_status refuse(struct connection *connection, const imux_request *request, struct room_need *need,
                          enum room_resource lacking, bool found_no_gap, imux_error *error)
{
    imux_client *client = connection->client;
    if (request->ticket) {
        TRY(room_wait(&client->room, need, lacking, found_no_gap, error));
        if (*request->ticket != need->ticket)
            reservation_withdraw(client, request->ticket);
        *request->ticket = need->ticket;
    }
    client_note_refusal(client);
    if (lacking != ROOM_SLOTS) {
        connection_note_time(&connection->shm->arena_was_full);
        return error_set(error, IMUX_WOULD_BLOCK,
                         "earlier requests fill the %s arena, or this model's share of it",
                         memory_name((imux_memory)lacking));
    }
    connection_note_time(&connection->shm->window_was_full);
    return error_set(error, IMUX_WOULD_BLOCK,
                     "the window of %u requests is full, or this model's share of it", connection->window);
}

static void release_tensors(const struct reservation *reservation, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        buffer_release(reservation->tensors[i]->buffer);
        reservation->tensors[i]->buffer = NULL;
        reservation->tensors[i]->data = NULL;
    }
}

/* Returns the tensor that found no gap, or NULL. */
static const imux_tensor *allocate(struct connection *connection, const struct reservation *reservation,
                                   imux_error *error)
{
    for (size_t i = 0; i < reservation->tensor_count; i++) {
        imux_tensor *tensor = reservation->tensors[i];
        if (stream_holds_allocate(connection, tensor, error) != IMUX_OK) {
            release_tensors(reservation, i);
            return tensor;
        }
        if (tensor->buffer && connection->is_current)
            room_take(&connection->client->room, &tensor->buffer->hold, reservation->need.group,
                      (enum room_resource)tensor->memory, tensor->size);
    }
    return NULL;
}

/* Whether a request in flight is all that keeps a buffer of imux_alloc. */
static bool has_released_input(const struct connection *connection, imux_memory memory)
{
    list_for_each(struct pending_request, pending, &connection->in_flight, link) {
        const imux_tensor *inputs = pending->inputs.bytes;
        for (size_t i = 0; i < pending->input_count; i++) {
            const imux_buffer *buffer = inputs[i].buffer;
            if (buffer && buffer->kind == BUFFER_INPUT && buffer->memory == memory &&
                buffer->users_references == 0)
                return true;
        }
    }
    return false;
}

imux_status reservation_make(struct connection *connection, const imux_request *request,
                             struct reservation *reservation, imux_error *error)
{
    struct room *room = &connection->client->room;
    struct room_need *need = &reservation->need;
    enum room_resource lacking = ROOM_SLOTS;
    stream_holds_collect(connection);
    TRY(room_start_need(room, request, need, error));
    bool may_fit = measure(connection, reservation);
    if (reservation->lacks_slot || !room_admits(room, need, &lacking))
        return refuse(connection, request, need, lacking, false, error);

    /* Even an empty hold keeps the group, in case allocating lets go of the lock. */
    struct room_hold no_slot, *slot = reservation->slot ? reservation->slot : &no_slot;
    imux_error failure;
    uint64_t refusals = connection->client->refusals;
    room_take(room, slot, need->group, ROOM_SLOTS, need->amounts[ROOM_SLOTS]);
    const imux_tensor *unplaced = allocate(connection, reservation, &failure);
    if (unplaced || !reservation->slot)
        room_give_back(room, slot);
    /* Another thread was refused while this one had room, which it has now given up unused. */
    if (unplaced && connection->client->refusals != refusals)
        waiting_announce_room(connection->client);
    if (unplaced && connection->end.status != IMUX_OK)
        return error_copy(error, &connection->end);
    if (unplaced && may_fit &&
        (room_may_come_back(room, need, unplaced->memory) ||
         has_released_input(connection, unplaced->memory)))
        return refuse(connection, request, need, (enum room_resource)unplaced->memory, true, error);
    reservation_withdraw(connection->client, request->ticket);
    if (!unplaced)
        return IMUX_OK;
    if (reservation->slot)
        room_take(room, reservation->slot, need->group, ROOM_SLOTS, 1);
    if (unplaced->name)
        error_add_context(&failure, "model '%s': input '%s'", request->model, unplaced->name);
    return error_copy(error, &failure);
}
