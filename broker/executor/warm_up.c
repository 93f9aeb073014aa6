#include "broker/executor/warm_up.h"

#include <string.h>

#include "broker/executor/element.h"
#include "broker/executor/model_resources.h"
#include "broker/executor/signature.h"
#include "shared/util/error.h"
#include "shared/util/pages.h"
#include "shared/util/tensor.h"
#include "shared/util/util.h"

struct borrow_source {
    struct warm_up *warm_up;
    struct tensor_profile *profiles;
};

static imux_status plan_input(struct warm_up *warm_up, const struct warm_up_input *given, imux_error *error)
{
    const imux_signature *signature = &warm_up->model->signature;
    size_t index = tensor_spec_find(signature->inputs, signature->input_count, given->name, 0);
    imux_tensor tensor = {.name = given->name, .rank = given->shape.rank};
    memcpy(tensor.shape, given->shape.lengths, sizeof tensor.shape);
    if (index < signature->input_count) {
        tensor.dtype = signature->inputs[index].dtype;
        TRY(tensor_size(&tensor, &tensor.size, error));
    }
    warm_up->zeros = MAX(warm_up->zeros, tensor.size);
    return signature_bind_input(warm_up->model, &tensor, index, warm_up->request.inputs, error);
}

imux_status warm_up_plan(struct warm_up *warm_up, struct loaded_model *model, imux_error *error)
{
    const struct model_config *config = model->config;
    warm_up->model = model;
    warm_up->zeros = 0;
    imux_status status = synthetic_request_init(&warm_up->request, model, error);
    for (size_t i = 0; status == IMUX_OK && i < config->warm_up_count; i++)
        status = plan_input(warm_up, &config->warm_up[i], error);
    if (status == IMUX_OK && config->warm_up_count)
        status = signature_require_inputs(&model->signature, warm_up->request.inputs, error);
    return error_within(status, error, "warm_up");
}

static imux_tensor *input_named(struct warm_up *warm_up, const char *name)
{
    const imux_signature *signature = &warm_up->model->signature;
    return &warm_up->request.inputs[tensor_spec_find(signature->inputs, signature->input_count, name, 0)];
}

static imux_status resolve_zeros(void *context, const struct borrow_request *request,
                                 struct borrowed *borrowed, imux_error *error)
{
    const struct borrow_source *source = context;
    const imux_tensor *input = input_named(source->warm_up, request->binding);
    struct resource_view zeros;
    TRY(manager_lookup(source->warm_up->model->manager, OWNER_MODEL, KEY_ZEROS, RESOURCE_PAGEABLE, &zeros,
                       error));
    struct tensor_profile *profile = &source->profiles[request->key];
    *profile = (struct tensor_profile){.rank = input->rank, .size = input->size};
    memcpy(profile->shape, input->shape, sizeof profile->shape);
    *borrowed =
        (struct borrowed){zeros.handle, input->name, TENSOR_INPUT, input->dtype, zeros.size, profile, 1};
    return IMUX_OK;
}

imux_status warm_up_borrow(struct warm_up *warm_up, imux_error *error)
{
    struct resource_manager *manager = warm_up->model->manager;
    size_t count = warm_up->model->config->warm_up_count;
    void *profiles;
    if (count == 0)
        return IMUX_OK;
    TRY(manager_container_allocate(manager, OWNER_WARM_UP, count * sizeof(struct tensor_profile), &profiles,
                                   error));
    TRY(manager_resolve(manager, OWNER_WARM_UP, resolve_zeros, &(struct borrow_source){warm_up, profiles},
                        error));
    for (uint32_t i = 0; i < count; i++) {
        const struct borrowed *borrowed;
        TRY(manager_lookup_borrow(manager, OWNER_WARM_UP, i, BORROW_TENSOR, &borrowed, error));
        input_named(warm_up, borrowed->name)->data = borrowed->handle;
    }
    return IMUX_OK;
}

/* Invented integers could index out of bounds, which is fatal on a GPU, and an invented length says little.
 */
static bool invent_inputs(struct synthetic_request *request, int64_t rows, size_t *largest)
{
    const imux_signature *signature = &request->model->signature;
    for (size_t i = 0; i < signature->input_count; i++) {
        const imux_tensor_spec *spec = &signature->inputs[i];
        imux_tensor *input = &request->inputs[i];
        if (spec->optional)
            continue;
        if (!element_is_float(spec->dtype) || spec->rank == IMUX_ANY)
            return false;
        *input = (imux_tensor){.name = spec->name, .dtype = spec->dtype, .rank = (uint32_t)spec->rank};
        memcpy(input->shape, spec->shape, sizeof input->shape);
        if (input->shape[0] == IMUX_ANY)
            input->shape[0] = rows;
        if (tensor_size(input, &input->size, NULL) != IMUX_OK)
            return false;
        *largest = MAX(*largest, input->size);
    }
    return true;
}

/* A GPU loads kernels and finds workspace on first use. The model may refuse zeros, but it must fit. */
static imux_status warm_up_unasked(struct synthetic_request *request, int64_t rows, imux_error *error)
{
    const struct loaded_model *model = request->model;
    size_t size = 1;
    void *zeros;
    if (!invent_inputs(request, rows, &size) || size > model->config->device_staging / 4)
        return IMUX_OK;
    TRY(pages_map(size, &zeros, error));
    for (size_t i = 0; i < model->signature.input_count; i++)
        request->inputs[i].data = zeros;
    imux_status status = IMUX_OK;
    for (uint32_t i = 0; status == IMUX_OK && i < model->instance_count; i++)
        status = synthetic_request_run(model->instances[i], request, NULL, error);
    pages_unmap(zeros, size);
    return status != IMUX_OK && (status == IMUX_OUT_OF_MEMORY || error->fatal) ? status : IMUX_OK;
}

imux_status warm_up_run(struct warm_up *warm_up, imux_error *error)
{
    const struct loaded_model *model = warm_up->model;
    imux_status status = IMUX_OK;
    for (uint32_t i = 0; status == IMUX_OK && model->config->warm_up_count && i < model->instance_count; i++)
        status = synthetic_request_run(model->instances[i], &warm_up->request, NULL, error);
    if (model->config->warm_up_count == 0 && model->signature.memory == IMUX_DEVICE) {
        /* A size that nobody asked for is no reason to refuse a model that fits without it. */
        uint32_t rows = model->config->max_batch ? model->batching.max_rows : 1;
        status = warm_up_unasked(&warm_up->request, rows, error);
        if (status == IMUX_OK && rows > 1)
            status = warm_up_unasked(&warm_up->request, 1, error);
    }

    return error_within(status, error, "warm_up");
}
