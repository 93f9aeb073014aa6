#include "client/completion.h"

#include "client/buffer.h"
#include "shared/util/error.h"

static void end_ticket(struct connection *connection, struct ticket *ticket)
{
    list_remove(&ticket->link);
    connection->slots[ticket->slot] = (struct slot){.next_free = connection->free_slot};
    connection->free_slot = ticket->slot;
    ticket->has_ended = true;
    connection->client->endings++;
    ticket_release_inputs(ticket);
    if (ticket->kind == TICKET_SUBMITTED)
        list_append(&connection->client->ready, &ticket->link);
    if (ticket->kind == TICKET_ABANDONED)
        ticket_recycle(ticket);
}

static imux_status malformed(imux_error *error)
{
    return error_set(error, IMUX_PROTOCOL_ERROR, "the broker sent a malformed completion");
}

static imux_status copy_body(const struct connection *connection, struct ticket *ticket,
                             struct wire_reader *reader, imux_error *error)
{
    size_t size;
    const char *completion = wire_find_completion(connection->arenas[IMUX_HOST].base, ticket->slot, &size);
    if (size == 0)
        return malformed(error);
    TRY(block_reserve(&ticket->body, size, error));
    *reader = (struct wire_reader){memcpy(ticket->body.bytes, completion, size), size, false};
    return IMUX_OK;
}

static imux_status read_outputs(struct connection *connection, struct ticket *ticket,
                                struct wire_reader *reader, imux_error *error)
{
    uint32_t count = wire_get_u32(reader);
    if (count > IMUX_MAX_TENSORS)
        return malformed(error);
    TRY(block_reserve(&ticket->outputs, count * sizeof(imux_tensor), error));
    imux_tensor *outputs = ticket->outputs.bytes;
    ticket->result.outputs = outputs;
    for (size_t i = 0; i < count; i++) {
        struct wire_place place;
        wire_get_tensor(reader, &outputs[i], &place);
        TRY(buffer_adopt(connection, &outputs[i], place, error));
        ticket->result.output_count++;
    }
    return IMUX_OK;
}

static void read_receipt(struct ticket *ticket, struct wire_reader *reader)
{
    imux_result *result = &ticket->result;
    struct wire_completion_stats receipt;
    wire_get(reader, &receipt, sizeof receipt);
    result->model_version = receipt.model_version;
    result->weights_version = receipt.weights_version;
    result->queued_ns = receipt.queued;
    result->copy_ns = receipt.copying;
    result->run_ns = receipt.running;
    atomic_store_explicit(&ticket->client->cores_are_needed, receipt.fills_cores != 0, memory_order_relaxed);
}

static imux_status take_one(struct connection *connection, uint32_t slot, imux_error *error)
{
    struct ticket *ticket = slot < connection->window ? connection->slots[slot].ticket : NULL;
    struct wire_reader reader;
    if (!ticket)
        return malformed(error);
    prefetch_to_read(connection->arenas[IMUX_HOST].base + wire_body_offset(slot) + CACHE_LINE);
    TRY(copy_body(connection, ticket, &reader, error));
    /* A request that the library refused went out empty, only to keep its place; its own error stands. */
    imux_error *outcome = ticket->result.error.status == IMUX_OK ? &ticket->result.error : NULL;
    if (wire_get_outcome(&reader, outcome) == IMUX_OK)
        TRY(outcome ? read_outputs(connection, ticket, &reader, error) : malformed(error));
    read_receipt(ticket, &reader);
    if (!wire_finished(&reader))
        return malformed(error);
    end_ticket(connection, ticket);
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
    channel_end(&connection->channel);
    list_for_each(struct ticket, ticket, &connection->in_flight, link) {
        ticket_release_outputs(ticket);
        if (ticket->result.error.status == IMUX_OK)
            ticket->result.error = connection->end;
        end_ticket(connection, ticket);
    }
}

void completions_abandon(imux_client *client)
{
    struct connection *connection = client->connection;
    connection->end.status = IMUX_BROKER_LOST;
    list_for_each(struct ticket, ticket, &connection->in_flight, link) {
        ticket->kind = TICKET_ABANDONED;
        end_ticket(connection, ticket);
    }
    list_for_each(struct ticket, ticket, &client->ready, link) {
        list_remove(&ticket->link);
        ticket_recycle(ticket);
    }
    client->uncollected = 0;
}
