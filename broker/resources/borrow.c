#include "broker/resources/borrow.h"

#include <string.h>

#include "shared/util/error.h"
#include "shared/util/tensor.h"

const char *borrow_kind_name(enum borrow_kind kind)
{
    static const char *const names[] = {
        [BORROW_TENSOR] = "borrowed tensor",
        [BORROW_MODEL_DATA] = "borrowed model data",
        [BORROW_STREAM] = "borrowed stream",
    };
    return (unsigned)kind <= BORROW_STREAM ? names[kind] : "unknown";
}

static bool is_empty(const char *text)
{
    return !text || !text[0];
}

imux_status borrow_check_request(const struct borrow_request *request, imux_error *error)
{
    if ((unsigned)request->kind > BORROW_STREAM)
        return error_set(error, IMUX_INVALID_ARGUMENT, "%d is not a kind of borrow", (int)request->kind);
    if (is_empty(request->stage))
        return error_set(error, IMUX_INVALID_ARGUMENT, "a borrow needs the stage that lends it");
    if (request->kind == BORROW_STREAM && request->binding)
        return error_set(error, IMUX_INVALID_ARGUMENT, "a borrowed stream takes no binding name");
    if (request->kind != BORROW_STREAM && is_empty(request->binding))
        return error_set(error, IMUX_INVALID_ARGUMENT, "%s needs a binding name",
                         borrow_kind_name(request->kind));
    return IMUX_OK;
}

static imux_status check_profile_id(const struct tensor_profile *profiles, size_t index, imux_error *error)
{
    if (profiles[index].id < 0)
        return error_set(error, IMUX_INVALID_ARGUMENT, "its id is negative");
    for (size_t i = 0; i < index; i++)
        if (profiles[i].id == profiles[index].id)
            return error_set(error, IMUX_INVALID_ARGUMENT, "its id is used twice");
    return IMUX_OK;
}

static imux_status check_profile(const struct borrowed *borrowed, size_t index, imux_error *error)
{
    const struct tensor_profile *profile = &borrowed->profiles[index];
    TRY(check_profile_id(borrowed->profiles, index, error));
    imux_tensor tensor = {.dtype = borrowed->dtype, .rank = profile->rank};
    memcpy(tensor.shape, profile->shape, sizeof tensor.shape);
    size_t size;
    TRY(tensor_size(&tensor, &size, error));
    if (size == 0)
        return error_set(error, IMUX_INVALID_ARGUMENT, "shape %s has a dimension of 0",
                         tensor_shape_text(&tensor).text);
    if (profile->size != size)
        return error_set(error, IMUX_INVALID_ARGUMENT, "its size is %zu bytes, but its shape implies %zu",
                         profile->size, size);
    if (size > borrowed->capacity)
        return error_set(error, IMUX_INVALID_ARGUMENT, "%zu bytes do not fit in the buffer of %zu", size,
                         borrowed->capacity);
    return IMUX_OK;
}

static imux_status check_tensor(const char *binding, const struct borrowed *borrowed, imux_error *error)
{
    if (!borrowed->name || strcmp(borrowed->name, binding) != 0)
        return error_set(error, IMUX_INVALID_ARGUMENT, "the tensor is named '%s', expected '%s'",
                         borrowed->name ? borrowed->name : "", binding);
    if ((unsigned)borrowed->direction > TENSOR_OUTPUT)
        return error_set(error, IMUX_INVALID_ARGUMENT, "the tensor is neither an input nor an output");
    if (!borrowed->profiles || borrowed->profile_count == 0)
        return error_set(error, IMUX_INVALID_ARGUMENT, "the tensor has no profile");
    for (size_t i = 0; i < borrowed->profile_count; i++)
        if (check_profile(borrowed, i, error) != IMUX_OK) {
            error_add_context(error, "profile %d", borrowed->profiles[i].id);
            return error->status;
        }
    return IMUX_OK;
}

imux_status borrow_check_result(const struct borrow_request *request, const struct borrowed *borrowed,
                                imux_error *error)
{
    if (!borrowed->handle)
        return error_set(error, IMUX_INVALID_ARGUMENT, "it resolved to a null handle");
    return request->kind == BORROW_TENSOR ? check_tensor(request->binding, borrowed, error) : IMUX_OK;
}
