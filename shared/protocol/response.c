#include "shared/protocol/response.h"

#include "shared/util/error.h"
#include "shared/util/log.h"
#include "shared/util/tensor.h"

void response_start(struct response *response, const imux_allocator *allocator,
                    struct response_output *outputs, size_t count)
{
    *response = (struct response){.allocator = allocator, .outputs = outputs, .count = count};
    for (size_t i = 0; i < count; i++)
        outputs[i].allocated = false;
    imux_error error;
    error_clear(&error);
    if (allocator->start && error_adopt(&error, allocator->start(allocator->user, &error)) != IMUX_OK)
        log_line("an allocator's start callback failed: %s", error.message);
}

static imux_status allocate(const imux_allocator *allocator, const imux_allocation_request *request,
                            struct response_output *output, imux_error *error)
{
    if (output->allocated)
        return error_set(error, IMUX_ALREADY_EXISTS, "it is already allocated");
    imux_allocation *allocation = &output->allocation;
    *allocation = (imux_allocation){.memory = request->preferred, .size = request->size};
    error_clear(error);
    TRY(error_adopt(error, allocator->allocate(allocator->user, request, allocation, error)));
    /* From here on it is released with the others, even if it is refused below. */
    output->allocated = true;
    allocation->size = request->size;
    if (!allocation->data && request->size)
        return error_set(error, IMUX_OUT_OF_MEMORY, "the allocator gave NULL for %zu bytes", request->size);
    return memory_validate(allocation->memory, error);
}

imux_status response_allocate(struct response *response, size_t index, const imux_allocation_request *request,
                              imux_error *error)
{
    imux_status status =
        response->aborted ? error_set(error, IMUX_INVALID_STATE, "an earlier output could not be allocated")
                          : allocate(response->allocator, request, &response->outputs[index], error);
    if (status != IMUX_OK) {
        response->aborted = true;
        error_add_context(error, "output '%s'", request->name);
    }
    return status;
}

void response_release(struct response *response)
{
    const imux_allocator *allocator = response->allocator;
    for (size_t i = 0; i < response->count; i++) {
        struct response_output *output = &response->outputs[i];
        bool held = output->allocated && output->allocation.data;
        output->allocated = false;
        imux_error error;
        error_clear(&error);
        if (held && error_adopt(&error, allocator->release(allocator->user, &output->allocation, &error)))
            log_line("an allocator's release callback failed: %s", error.message);
    }
}

imux_status response_query(const imux_allocator *allocator, const imux_allocation_request *request,
                           imux_memory *memory, imux_error *error)
{
    if (!allocator->query)
        return error_set(error, IMUX_UNAVAILABLE, "the allocator takes no queries");
    imux_memory answer = request->preferred;
    error_clear(error);
    TRY(error_adopt(error, allocator->query(allocator->user, request, &answer, error)));
    TRY(memory_validate(answer, error));
    *memory = answer;
    return IMUX_OK;
}
