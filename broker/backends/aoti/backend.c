#include "broker/backends/aoti/backend.h"

#include <stdlib.h>

#include "broker/backends/aoti/model.h"
#include "broker/backends/aoti/weights.h"
#include "shared/gpu/cuda_driver.h"
#include "shared/util/cpus.h"
#include "shared/util/error.h"
#include "shared/util/util.h"

struct aoti_instance {
    struct aoti_model *model;
    int threads;
    torch_tensor *inputs[IMUX_MAX_INPUTS];
    /* torch allocates them. On the GPU they stay until the next run, since their copies are only queued. */
    torch_tensor *outputs[IMUX_MAX_TENSORS];
};

static int thread_count(void *model)
{
    return MAX(1, MIN(((const struct aoti_model *)model)->signature.threads, cpu_count()));
}

static uint32_t max_batch(void *model)
{
    return ((const struct aoti_model *)model)->signature.max_batch;
}

static void release_tensors(struct aoti_instance *instance)
{
    torch_delete(instance->inputs, instance->model->signature.inputs.count);
    torch_delete(instance->outputs, instance->model->signature.outputs.count);
}

static imux_status invoke(struct aoti_instance *instance, void *stream, imux_error *error)
{
    const struct aoti_model *model = instance->model;
    torch_use_threads(instance->threads);
    return torch_check(model->call.run(model->container, instance->inputs, model->signature.inputs.count,
                                       instance->outputs, model->signature.outputs.count, stream, NULL),
                       "run the model", error);
}

static imux_status run_on_zeros(struct aoti_instance *instance, void *stream, imux_error *error)
{
    const struct json_specs *inputs = &instance->model->signature.inputs;
    for (size_t i = 0; i < inputs->count; i++) {
        imux_tensor example = {.dtype = inputs->specs[i].dtype, .rank = (uint32_t)inputs->specs[i].rank};
        aoti_specs_read_numbers(inputs, i, "example", example.shape);
        TRY(torch_allocate(&example, NULL, instance->model->device, &instance->inputs[i], error));
        TRY(torch_zero(instance->inputs[i], error));
    }
    return invoke(instance, stream, error);
}

/* The container uses each of its copies of the code once before it reuses any, so all get to load kernels. */
static imux_status warm_up(struct aoti_instance *instance, void *stream, imux_error *error)
{
    void *guard;
    TRY(torch_enter_stream(instance->model->device, stream, &guard, error));
    imux_status status = run_on_zeros(instance, stream, error);
    torch_leave_stream(guard);
    return error_within(status, error, "warming up on zeros");
}

static void destroy_instance(void *instance)
{
    release_tensors(instance);
    free(instance);
}

static imux_status create_instance(void *model, const imux_instance_config *config, void **created,
                                   imux_error *error)
{
    if (config->index == 0)
        TRY(aoti_model_start(model, config->count, error));
    struct aoti_instance *instance = calloc(1, sizeof *instance);
    if (!instance)
        return error_from_errno(error, "cannot allocate an instance");
    instance->model = model;
    instance->threads = thread_count(model);
    imux_status status = warm_up(instance, config->stream, error);
    if (status == IMUX_OK)
        *created = instance;
    else
        destroy_instance(instance);
    return status;
}

static imux_status copy_strided(const struct aoti_model *model, const imux_tensor *to, torch_tensor *from,
                                void *stream, imux_error *error)
{
    void *guard;
    torch_tensor *target = NULL;
    TRY(torch_enter_stream(model->device, stream, &guard, error));
    imux_status status = torch_wrap(to, model->device, &target, error);
    if (status == IMUX_OK)
        status = torch_copy(target, from, error);
    torch_delete(&target, 1);
    torch_leave_stream(guard);
    return status;
}

static imux_status copy_out(const struct aoti_instance *instance, const imux_batch *batch, uint32_t index,
                            imux_error *error)
{
    const struct aoti_model *model = instance->model;
    const imux_tensor_spec *spec = &model->signature.outputs.specs[index];
    imux_tensor output = {.name = spec->name, .dtype = spec->dtype, .memory = model->device.memory};
    TRY(torch_describe(instance->outputs[index], &output, error));
    const void *row_major = output.data;
    TRY(batch->allocate_output(batch, index, output.rank, output.shape, &output.data, error));
    if (output.size == 0)
        return IMUX_OK;
    if (!row_major)
        return copy_strided(model, &output, instance->outputs[index], batch->stream, error);
    return cuda_copy(output.data, output.memory, row_major, output.memory, output.size, batch->stream, error);
}

static imux_status run_batch(struct aoti_instance *instance, const imux_batch *batch, imux_error *error)
{
    const struct aoti_model *model = instance->model;
    TRY(aoti_signature_check(&model->signature, batch->inputs, error));
    for (size_t i = 0; i < model->signature.inputs.count; i++)
        TRY(torch_wrap(&batch->inputs[i], model->device, &instance->inputs[i], error));
    TRY(invoke(instance, batch->stream, error));
    for (size_t i = 0; i < batch->wanted_count; i++)
        TRY(copy_out(instance, batch, batch->wanted[i], error));
    return IMUX_OK;
}

static imux_status run(void *state, const imux_batch *batch, imux_error *error)
{
    struct aoti_instance *instance = state;
    release_tensors(instance);
    imux_status status = run_batch(instance, batch, error);
    if (instance->model->device.memory == IMUX_HOST)
        release_tensors(instance);
    return status;
}

const imux_backend aoti_backend = {
    .struct_size = sizeof(imux_backend),
    .name = "pytorch",
    .load = aoti_model_load,
    .describe = aoti_model_describe,
    .create_instance = create_instance,
    .destroy_instance = destroy_instance,
    .run = run,
    .unload = aoti_model_unload,
    .thread_count = thread_count,
    .list_weights = aoti_weights_list,
    .update_weights = aoti_weights_update,
    .max_batch = max_batch,
};
