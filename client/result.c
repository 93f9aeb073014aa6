#include "client/result.h"

#include "client/lifetime.h"
#include "shared/util/error.h"

static imux_status copy_to_users_memory(struct pending_request *pending, imux_error *error)
{
    size_t count = pending->result.output_count;
    imux_tensor *outputs = pending->outputs.bytes;
    TRY(dynamic_array_reserve(&pending->allocations, count * sizeof(struct response_output), error));
    response_start(&pending->response, &pending->allocator, pending->allocations.bytes, count);
    for (size_t i = 0; i < count; i++) {
        imux_tensor *output = &outputs[i];
        const imux_allocation *allocation = &pending->response.outputs[i].allocation;
        TRY(response_allocate(&pending->response, i,
                              &(imux_allocation_request){output->name, output->size, output->memory}, error));
        TRY(imux_copy(
            pending->client,
            &(imux_tensor){.data = allocation->data, .size = output->size, .memory = allocation->memory},
            output, error));
        output->data = allocation->data;
        output->memory = allocation->memory;
    }
    return IMUX_OK;
}

static void run_users_allocator(struct pending_request *pending)
{
    imux_error error;
    bool failed = copy_to_users_memory(pending, &error) != IMUX_OK;
    if (failed)
        response_release(&pending->response);
    pthread_mutex_lock(&pending->client->lock);
    pending_request_release_buffers(pending);
    client_leave(pending->client);
    if (failed) {
        pending->result.error = error;
        pending->result.output_count = 0;
    }
}

imux_result *result_deliver(struct pending_request *pending)
{
    pending->client->references++;
    client_leave(pending->client);
    if (pending->allocator.allocate && pending->result.error.status == IMUX_OK)
        run_users_allocator(pending);
    return &pending->result;
}

void imux_result_release(imux_result *result)
{
    if (!result)
        return;
    struct pending_request *pending = CONTAINER_OF(result, struct pending_request, result);
    imux_client *client = pending->client;
    if (!pending->is_owned)
        client_abort_on_misuse("imux_result_release: the result has been released already");
    response_release(&pending->response);
    pthread_mutex_lock(&client->lock);
    pending_request_recycle(pending);
    client->references--;
    client_leave(client);
}
