#include "client/ticket.h"

#include <stdlib.h>

#include "client/buffer.h"
#include "client/links.h"
#include "shared/util/error.h"

/* An id is the ticket's index, plus this for each time that the ticket has been used. */
enum { MAX_TICKETS = 1 << 20 };

imux_status block_reserve(struct block *block, size_t size, imux_error *error)
{
    if (size <= block->capacity)
        return IMUX_OK;
    size = align_up(MAX(size, 2 * block->capacity), 256);
    void *bytes = realloc(block->bytes, size);
    if (!bytes)
        return error_from_errno(error, "cannot allocate %zu bytes", size);
    *block = (struct block){bytes, size};
    return IMUX_OK;
}

static imux_status add_spare(imux_client *client, imux_error *error)
{
    if (client->ticket_count == MAX_TICKETS)
        return error_set(error, IMUX_OUT_OF_MEMORY, "the client holds %d results; release some", MAX_TICKETS);
    TRY(block_reserve(&client->tickets, (client->ticket_count + 1) * sizeof(struct ticket *), error));
    struct ticket *ticket = calloc(1, sizeof *ticket);
    if (!ticket)
        return error_from_errno(error, "cannot allocate a request's record");
    ticket->client = client;
    ticket->result.id = client->ticket_count;
    ((struct ticket **)client->tickets.bytes)[client->ticket_count++] = ticket;
    list_append(&client->spare_tickets, &ticket->link);
    return IMUX_OK;
}

imux_status ticket_take(imux_client *client, enum ticket_kind kind, struct ticket **taken, imux_error *error)
{
    if (list_is_empty(&client->spare_tickets))
        TRY(add_spare(client, error));
    struct ticket *ticket = *taken = CONTAINER_OF(client->spare_tickets.next, struct ticket, link);
    list_remove(&ticket->link);
    ticket->result.id += MAX_TICKETS;
    ticket->kind = kind;
    ticket->references = 1;
    ticket->is_owned = true;
    ticket->has_ended = false;
    ticket->allocator.allocate = NULL;
    ticket->response.count = 0;
    ticket->result.model_version = ticket->result.weights_version = 0;
    ticket->result.queued_ns = ticket->result.copy_ns = ticket->result.run_ns = 0;
    error_clear(&ticket->result.error);
    return IMUX_OK;
}

struct ticket *ticket_find(const imux_client *client, imux_id id)
{
    size_t index = id % MAX_TICKETS;
    struct ticket *ticket =
        index < client->ticket_count ? ((struct ticket **)client->tickets.bytes)[index] : NULL;
    bool is_sent = ticket && (ticket->has_ended || list_is_linked(&ticket->link));
    return is_sent && ticket->is_owned && ticket->result.id == id ? ticket : NULL;
}

static void drop_reference(struct ticket *ticket)
{
    if (--ticket->references > 0)
        return;
    ticket_release_outputs(ticket);
    list_prepend(&ticket->client->spare_tickets, &ticket->link);
}

void ticket_release_inputs(struct ticket *ticket)
{
    const imux_tensor *inputs = ticket->inputs.bytes;
    const struct pending_link *links = ticket->links.bytes;
    while (ticket->input_count > 0)
        buffer_release(inputs[--ticket->input_count].buffer);
    while (ticket->link_count > 0)
        drop_reference(links[--ticket->link_count].source);
}

static void release_output_buffers(struct ticket *ticket)
{
    imux_tensor *outputs = ticket->outputs.bytes;
    for (size_t i = 0; i < ticket->result.output_count; i++) {
        buffer_release(outputs[i].buffer);
        outputs[i].buffer = NULL;
    }
}

void ticket_release_outputs(struct ticket *ticket)
{
    release_output_buffers(ticket);
    ticket->result.output_count = 0;
}

void ticket_recycle(struct ticket *ticket)
{
    ticket->is_owned = false;
    ticket_release_inputs(ticket);
    drop_reference(ticket);
}

void ticket_free_spares(imux_client *client)
{
    list_for_each(struct ticket, ticket, &client->spare_tickets, link) {
        free(ticket->inputs.bytes);
        free(ticket->links.bytes);
        free(ticket->body.bytes);
        free(ticket->outputs.bytes);
        free(ticket->allocations.bytes);
        free(ticket);
    }
    free(client->tickets.bytes);
}

static imux_status copy_to_users_memory(struct ticket *ticket, imux_error *error)
{
    size_t count = ticket->result.output_count;
    imux_tensor *outputs = ticket->outputs.bytes;
    TRY(block_reserve(&ticket->allocations, count * sizeof(struct response_output), error));
    response_start(&ticket->response, &ticket->allocator, ticket->allocations.bytes, count);
    for (size_t i = 0; i < count; i++) {
        imux_tensor *output = &outputs[i];
        const imux_allocation *allocation = &ticket->response.outputs[i].allocation;
        TRY(response_allocate(&ticket->response, i,
                              &(imux_allocation_request){output->name, output->size, output->memory}, error));
        TRY(buffer_copy(ticket->client,
                        &(imux_tensor){.data = allocation->data, .memory = allocation->memory}, output,
                        error));
        output->data = allocation->data;
        output->memory = allocation->memory;
    }
    return IMUX_OK;
}

static void run_users_allocator(struct ticket *ticket)
{
    imux_error error;
    bool failed = copy_to_users_memory(ticket, &error) != IMUX_OK;
    if (failed)
        response_release(&ticket->response);
    pthread_mutex_lock(&ticket->client->lock);
    release_output_buffers(ticket);
    client_leave(ticket->client);
    if (failed) {
        ticket->result.error = error;
        ticket->result.output_count = 0;
    }
}

imux_result *ticket_deliver(struct ticket *ticket)
{
    ticket->client->references++;
    client_leave(ticket->client);
    if (ticket->allocator.allocate && ticket->result.error.status == IMUX_OK)
        run_users_allocator(ticket);
    return &ticket->result;
}

void imux_result_release(imux_result *result)
{
    if (!result)
        return;
    struct ticket *ticket = CONTAINER_OF(result, struct ticket, result);
    imux_client *client = ticket->client;
    if (!ticket->is_owned)
        client_misused("imux_result_release: the result has been released already");
    response_release(&ticket->response);
    pthread_mutex_lock(&client->lock);
    ticket_recycle(ticket);
    client->references--;
    client_leave(client);
}

const imux_tensor *imux_output(const imux_result *result, const char *name)
{
    for (size_t i = 0; result && name && i < result->output_count; i++)
        if (strcmp(result->outputs[i].name, name) == 0)
            return &result->outputs[i];
    return NULL;
}
