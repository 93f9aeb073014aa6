#include "client/completion.h"

#include "client/buffer.h"
#include "shared/util/error.h"

static void end_request(struct connection *connection, struct pending_request *pending)
{
    list_remove(&pending->link);
    connection->slots[pending->slot] = (struct slot){.next_free = connection->free_slot};
    connection->free_slot = pending->slot;
    room_give_back(&connection->client->room, &pending->slot_hold);
    pending->has_ended = true;
    /* A thread that waits only for a result of imux_submit must not wake for each call of imux_infer. */
    if (pending->kind != PENDING_AWAITED || client_wants_room(connection->client))
        client_note_progress(connection->client);
    pending_request_release_inputs(pending);
    list_for_each(struct pending_request, later, &connection->in_flight, link) {
        if (pending->references == 1)
            break;
        pending_request_narrow_links(later, pending);
    }
    if (pending->kind == PENDING_SUBMITTED)
        list_append(&connection->client->ready, &pending->link);
    if (pending->kind == PENDING_ABANDONED)
        pending_request_recycle(pending);
}

static imux_status malformed(imux_error *error)
{
    return error_set(error, IMUX_PROTOCOL_ERROR, "the broker sent a malformed completion");
}

static imux_status copy_body(const struct connection *connection, struct pending_request *pending,
                             struct wire_reader *reader, imux_error *error)
{
    size_t size;
    const char *completion = wire_find_completion(connection->arenas[IMUX_HOST].base, pending->slot, &size);
    if (size == 0)
        return malformed(error);
    TRY(dynamic_array_reserve(&pending->body, size, error));
    *reader = (struct wire_reader){memcpy(pending->body.bytes, completion, size), size, false};
    return IMUX_OK;
}

static imux_status read_outputs(struct connection *connection, struct pending_request *pending,
                                struct wire_reader *reader, imux_error *error)
{
    uint32_t count = wire_get_u32(reader);
    if (count > IMUX_MAX_TENSORS)
        return malformed(error);
    TRY(dynamic_array_reserve(&pending->outputs, count * sizeof(imux_tensor), error));
    imux_tensor *outputs = pending->outputs.bytes;
    pending->result.outputs = outputs;
    for (size_t i = 0; i < count; i++) {
        struct wire_place place;
        wire_get_tensor(reader, &outputs[i], &place);
        TRY(buffer_adopt(connection, &outputs[i], place, error));
        pending->result.output_count++;
    }
    return IMUX_OK;
}

static void read_stats(struct pending_request *pending, struct wire_reader *reader)
{
    imux_result *result = &pending->result;
    struct wire_completion_stats stats;
    wire_get(reader, &stats, sizeof stats);
    result->model_version = stats.model_version;
    result->weights_version = stats.weights_version;
    result->queued_ns = stats.queued;
    result->copy_ns = stats.copying;
    result->run_ns = stats.running;
    polling_note_completion(&pending->client->poller, &stats);
}

static imux_status take_one(struct connection *connection, uint32_t slot, imux_error *error)
{
    struct pending_request *pending = slot < connection->window ? connection->slots[slot].pending : NULL;
    struct wire_reader reader;
    if (!pending)
        return malformed(error);
    prefetch_to_read(connection->arenas[IMUX_HOST].base + wire_body_offset(slot) + CACHE_LINE);
    TRY(copy_body(connection, pending, &reader, error));
    /* A request that the library refused went out empty, only to keep its place; its own error stands. */
    imux_error *outcome = pending->result.error.status == IMUX_OK ? &pending->result.error : NULL;
    if (wire_get_outcome(&reader, outcome) == IMUX_OK)
        TRY(outcome ? read_outputs(connection, pending, &reader, error) : malformed(error));
    read_stats(pending, &reader);
    if (!wire_finished(&reader))
        return malformed(error);
    end_request(connection, pending);
    return IMUX_OK;
}

void completions_take(struct connection *connection)
{
    while (connection->end.status == IMUX_OK) {
        uint64_t entry = atomic_load_explicit(connection_next_entry(connection), memory_order_acquire);
        uint32_t slot = wire_completion_slot(entry);
        imux_error error;
        uint64_t expected = wire_completion_entry(connection->completions, slot);
        if (entry < expected)
            return;
        connection->completions++;
        /* One from a later lap would look like an arrival for ever. */
        if ((entry == expected ? take_one(connection, slot, &error) : malformed(&error)) != IMUX_OK)
            completions_fail_all(connection, &error);
    }
}

void completions_fail_all(struct connection *connection, const imux_error *reason)
{
    if (connection->end.status != IMUX_OK)
        return;
    error_write(&connection->end, reason->status == IMUX_EVICTED ? IMUX_EVICTED : IMUX_BROKER_LOST, "%s",
                reason->message);
    connection->is_lost = true;
    client_note_progress(connection->client);
    channel_end(&connection->channel);
    list_for_each(struct pending_request, pending, &connection->in_flight, link) {
        pending_request_release_outputs(pending);
        if (pending->result.error.status == IMUX_OK)
            pending->result.error = connection->end;
        end_request(connection, pending);
    }
}

void completions_abandon(imux_client *client)
{
    struct connection *connection = client->connection;
    connection->end.status = IMUX_BROKER_LOST;
    list_for_each(struct pending_request, pending, &connection->in_flight, link) {
        pending->kind = PENDING_ABANDONED;
        end_request(connection, pending);
    }
    list_for_each(struct pending_request, pending, &client->ready, link) {
        list_remove(&pending->link);
        pending_request_recycle(pending);
    }
    client->uncollected = 0;
}
