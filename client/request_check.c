#include "client/request_check.h"

#include <string.h>

#include "shared/protocol/wire.h"
#include "shared/util/error.h"
#include "shared/util/tensor.h"
#include "shared/util/util.h"

imux_status request_check_name(const char *name, const char *noun, imux_error *error)
{
    if (!name)
        return error_set(error, IMUX_INVALID_ARGUMENT, "the name of %s is NULL", noun);
    if (strnlen(name, IMUX_MAX_NAME + 1) > IMUX_MAX_NAME)
        return error_set(error, IMUX_INVALID_ARGUMENT,
                         "the name of %s is above the limit of %d bytes: '%.60s...'", noun, IMUX_MAX_NAME,
                         name);
    return IMUX_OK;
}

imux_status request_check_list(const void *list, size_t count, size_t limit, const char *noun,
                               imux_error *error)
{
    if (count > limit)
        return error_set(error, IMUX_INVALID_ARGUMENT, "%zu %s are above the limit of %zu", count, noun,
                         limit);
    if (count && !list)
        return error_set(error, IMUX_INVALID_ARGUMENT, "the request counts %zu %s, but their array is NULL",
                         count, noun);
    return IMUX_OK;
}

static imux_status check_lists(const imux_request *request, imux_error *error)
{
    TRY(request_check_list(request->inputs, request->input_count, IMUX_MAX_INPUTS, "inputs", error));
    TRY(request_check_list(request->links, request->link_count, IMUX_MAX_TENSORS, "links", error));
    if (request->input_count + request->link_count > IMUX_MAX_INPUTS)
        return error_set(error, IMUX_INVALID_ARGUMENT, "inputs and links are above the limit of %d",
                         IMUX_MAX_INPUTS);
    return request_check_list(request->outputs, request->output_count, IMUX_MAX_TENSORS, "outputs", error);
}

static imux_status check_names(const imux_request *request, imux_error *error)
{
    TRY(request_check_name(request->model, "the model", error));
    for (size_t i = 0; i < request->input_count; i++)
        TRY(request_check_name(request->inputs[i].name, "an input", error));
    for (size_t i = 0; i < request->output_count; i++)
        TRY(request_check_name(request->outputs[i], "an output", error));
    for (size_t i = 0; i < request->link_count; i++) {
        TRY(request_check_name(request->links[i].input, "a link's input", error));
        TRY(request_check_name(request->links[i].output, "a link's output", error));
    }
    return IMUX_OK;
}

/* Up to IMUX_MAX_TENSORS inputs always fit. A link may go as a tensor, so it counts as the larger of the two.
 */
static imux_status check_record_size(const imux_request *request, imux_error *error)
{
    if (request->input_count + request->link_count <= IMUX_MAX_TENSORS)
        return IMUX_OK;
    struct wire_writer record = {.size = sizeof(struct wire_header) + WIRE_MAX_RELEASES * sizeof(uint32_t) +
                                         sizeof(struct wire_submit)};
    wire_put_string(&record, request->model);
    for (size_t i = 0; i < request->input_count; i++)
        wire_put_tensor(&record,
                        &(imux_tensor){.name = request->inputs[i].name,
                                       .rank = MIN(request->inputs[i].rank, IMUX_MAX_RANK)},
                        (struct wire_place){0, 0});
    for (size_t i = 0; i < request->output_count; i++)
        wire_put_string(&record, request->outputs[i]);
    for (size_t i = 0; i < request->link_count; i++) {
        wire_put_tensor(&record, &(imux_tensor){.name = request->links[i].input, .rank = IMUX_MAX_RANK},
                        (struct wire_place){0, 0});
        wire_put_string(&record, request->links[i].output);
    }
    if (record.size > WIRE_MAX_RECORD)
        return error_set(
            error, IMUX_INVALID_ARGUMENT,
            "the names and shapes of its tensors take %zu bytes, above the limit of %d; shorten the names",
            record.size, WIRE_MAX_RECORD);
    return IMUX_OK;
}

imux_status request_check(const imux_request *request, imux_error *error)
{
    TRY(check_lists(request, error));
    TRY(check_names(request, error));
    TRY(check_record_size(request, error));
    if (request->allocator && request->outputs_stay)
        return error_set(error, IMUX_INVALID_ARGUMENT, "outputs cannot both stay and go to an allocator");
    if (request->allocator && !(request->allocator->allocate && request->allocator->release))
        return error_set(error, IMUX_INVALID_ARGUMENT, "an allocator needs both allocate and release");
    return memory_validate(request->output_memory, error);
}
