#include "broker/backends/aoti/weights.h"

#include <stdlib.h>
#include <string.h>

#include "broker/backends/aoti/model.h"
#include "shared/util/error.h"
#include "shared/util/tensor.h"

enum { KIND_PARAMETER = 1 };

/* New tensors are filled beside the old ones and take their places at once, so a failure changes nothing. */
struct swap {
    struct aoti_model *model;
    torch_tensor **fresh; /* like the model's `updated` */
    struct aoti_constant *constants;
    size_t constant_count;
};

static json_t *field(const struct json_specs *weights, size_t index, const char *key)
{
    return json_object_get(json_array_get(weights->entries, index), key);
}

/* Tied weights share the tensor of the first among them. */
static size_t tie_of(const struct json_specs *weights, size_t index)
{
    size_t tie = (size_t)json_integer_value(field(weights, index, "tie"));
    return tie < index ? tie : index;
}

static size_t find_constant(const struct json_specs *weights, const char *origin)
{
    for (size_t i = 0; i < weights->count; i++) {
        const char *name = json_string_value(field(weights, i, "constant"));
        if (name && strcmp(name, origin) == 0)
            return i;
    }
    return weights->count;
}

/* The code was compiled for the strides that the module's tensor had, channels-last for example. */
static imux_status fill_tensor(struct swap *swap, const imux_tensor *given, size_t guess, imux_error *error)
{
    const struct json_specs *weights = &swap->model->signature.weights;
    size_t index = tie_of(weights, tensor_spec_find(weights->specs, weights->count, given->name, guess));
    int64_t strides[IMUX_MAX_RANK];
    torch_tensor *source;
    aoti_specs_read_numbers(weights, index, "strides", strides);
    if (!swap->fresh[index])
        TRY(torch_allocate(given, strides, swap->model->device, &swap->fresh[index], error));
    TRY(torch_wrap(given, (struct torch_device){IMUX_HOST, -1}, &source, error));
    imux_status status = torch_copy(swap->fresh[index], source, error);
    torch_delete(&source, 1);
    return status;
}

static imux_status match_constant(struct swap *swap, size_t index, imux_error *error)
{
    const struct aoti_model *model = swap->model;
    const struct json_specs *weights = &model->signature.weights;
    const char *name, *origin;
    int32_t kind;
    TRY(torch_check(model->call.constant_name(model->container, index, &name) ||
                        model->call.constant_origin(model->container, index, &origin) ||
                        model->call.constant_kind(model->container, index, &kind),
                    "describe a constant", error));
    size_t weight = find_constant(weights, origin);
    if (weight == weights->count && kind == KIND_PARAMETER)
        return error_set(error, IMUX_UNSUPPORTED,
                         "the compiled model has a parameter '%s' that is not in the state_dict, and that an "
                         "update would miss",
                         origin);
    torch_tensor *tensor = weight < weights->count ? swap->fresh[tie_of(weights, weight)] : NULL;
    if (tensor)
        swap->constants[swap->constant_count++] = (struct aoti_constant){name, tensor};
    return IMUX_OK;
}

static imux_status prepare(struct swap *swap, const imux_tensor *weights, size_t count, imux_error *error)
{
    const struct aoti_model *model = swap->model;
    size_t constant_count;
    TRY(torch_check(model->call.constant_count(model->container, &constant_count), "count constants", error));
    if (!(swap->constants = calloc(constant_count + 1, sizeof *swap->constants)))
        return error_from_errno(error, "cannot allocate an update");
    for (size_t i = 0; i < count; i++)
        TRY(fill_tensor(swap, &weights[i], i, error));
    for (size_t i = 0; i < constant_count; i++)
        TRY(match_constant(swap, i, error));
    return aoti_model_settle(model, error);
}

/* Leaves the tensors that have been replaced in `fresh`. */
static imux_status commit(struct swap *swap, imux_error *error)
{
    struct aoti_model *model = swap->model;
    TRY(torch_check(
        model->call.replace_constants(model->container, swap->constants, swap->constant_count, false, false),
        "replace the weights", error));
    for (size_t i = 0; i < model->signature.weights.count; i++)
        if (swap->fresh[i]) {
            torch_tensor *old = model->updated[i];
            model->updated[i] = swap->fresh[i];
            swap->fresh[i] = old;
        }
    return IMUX_OK;
}

imux_status aoti_weights_update(void *loaded, const imux_tensor *weights, size_t count, imux_error *error)
{
    struct swap swap = {.model = loaded};
    size_t weight_count = swap.model->signature.weights.count;
    if (!(swap.fresh = calloc(weight_count, sizeof(torch_tensor *))))
        return error_from_errno(error, "cannot allocate an update");
    torch_use_threads(1);
    imux_status status = prepare(&swap, weights, count, error);
    if (status == IMUX_OK)
        status = commit(&swap, error);
    torch_delete(swap.fresh, weight_count);
    free(swap.fresh);
    free(swap.constants);
    return status;
}

size_t aoti_weights_list(void *loaded, const imux_tensor_spec **specs)
{
    const struct json_specs *weights = &((struct aoti_model *)loaded)->signature.weights;
    *specs = weights->specs;
    return weights->count;
}
