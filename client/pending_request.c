#include "client/pending_request.h"

#include <stdlib.h>

#include "client/buffer.h"
#include "shared/util/error.h"

/* An id is the record's index, plus this for each time that the record has been used. */
enum { MAX_REQUESTS = 1 << 20 };

static imux_status add_spare(imux_client *client, imux_error *error)
{
    if (client->request_count == MAX_REQUESTS)
        return error_set(error, IMUX_OUT_OF_MEMORY, "the client holds %d results; release some",
                         MAX_REQUESTS);
    TRY(dynamic_array_reserve(&client->requests,
                              (client->request_count + 1) * sizeof(struct pending_request *), error));
    struct pending_request *pending = calloc(1, sizeof *pending);
    if (!pending)
        return error_from_errno(error, "cannot allocate a request's record");
    pending->client = client;
    pending->result.id = client->request_count;
    ((struct pending_request **)client->requests.bytes)[client->request_count++] = pending;
    list_append(&client->spare_requests, &pending->link);
    return IMUX_OK;
}

imux_status pending_request_take(imux_client *client, enum pending_kind kind, struct pending_request **taken,
                                 imux_error *error)
{
    if (list_is_empty(&client->spare_requests))
        TRY(add_spare(client, error));
    struct pending_request *pending = *taken =
        CONTAINER_OF(client->spare_requests.next, struct pending_request, link);
    list_remove(&pending->link);
    pending->result.id += MAX_REQUESTS;
    pending->kind = kind;
    pending->references = 1;
    pending->is_owned = true;
    pending->has_ended = false;
    pending->allocator.allocate = NULL;
    pending->response.count = 0;
    pending->result.model_version = pending->result.weights_version = 0;
    pending->result.queued_ns = pending->result.copy_ns = pending->result.run_ns = 0;
    error_clear(&pending->result.error);
    return IMUX_OK;
}

struct pending_request *pending_request_find(const imux_client *client, imux_id id)
{
    size_t index = id % MAX_REQUESTS;
    struct pending_request *pending =
        index < client->request_count ? ((struct pending_request **)client->requests.bytes)[index] : NULL;
    bool is_sent = pending && (pending->has_ended || list_is_linked(&pending->link));
    return is_sent && pending->is_owned && pending->result.id == id ? pending : NULL;
}

static void drop_reference(struct pending_request *pending)
{
    if (--pending->references > 0)
        return;
    pending_request_release_outputs(pending);
    list_prepend(&pending->client->spare_requests, &pending->link);
}

void pending_request_release_inputs(struct pending_request *pending)
{
    const imux_tensor *inputs = pending->inputs.bytes;
    const struct pending_link *links = pending->links.bytes;
    while (pending->input_count > 0)
        buffer_release(inputs[--pending->input_count].buffer);
    while (pending->link_count > 0)
        drop_reference(links[--pending->link_count].source);
}

void pending_request_narrow_links(struct pending_request *pending, struct pending_request *source)
{
    struct pending_link *links = pending->links.bytes;
    for (size_t i = pending->link_count; i-- > 0;) {
        if (links[i].source != source)
            continue;
        const imux_tensor *output = imux_output(&source->result, links[i].output);
        if (output && output->buffer) {
            ((imux_tensor *)pending->inputs.bytes)[pending->input_count++] = *output;
            output->buffer->references++;
        }
        links[i] = links[--pending->link_count];
        drop_reference(source);
    }
}

void pending_request_release_buffers(struct pending_request *pending)
{
    imux_tensor *outputs = pending->outputs.bytes;
    for (size_t i = 0; i < pending->result.output_count; i++) {
        buffer_release(outputs[i].buffer);
        outputs[i].buffer = NULL;
    }
}

void pending_request_release_outputs(struct pending_request *pending)
{
    pending_request_release_buffers(pending);
    pending->result.output_count = 0;
}

void pending_request_recycle(struct pending_request *pending)
{
    pending->is_owned = false;
    room_give_back(&pending->client->room, &pending->slot_hold);
    pending_request_release_inputs(pending);
    drop_reference(pending);
}

void pending_request_free_spares(imux_client *client)
{
    list_for_each(struct pending_request, pending, &client->spare_requests, link) {
        free(pending->inputs.bytes);
        free(pending->links.bytes);
        free(pending->body.bytes);
        free(pending->outputs.bytes);
        free(pending->allocations.bytes);
        free(pending);
    }
    free(client->requests.bytes);
}

const imux_tensor *imux_output(const imux_result *result, const char *name)
{
    for (size_t i = 0; result && name && i < result->output_count; i++)
        if (strcmp(result->outputs[i].name, name) == 0)
            return &result->outputs[i];
    return NULL;
}
