#include "broker/executor/instance.h"

#include <string.h>

#include "broker/executor/loaded_model.h"
#include "shared/util/error.h"
#include "shared/util/tensor.h"

static bool usable_in_place(const struct instance *instance, const imux_tensor *tensor)
{
    const struct staging *staging = &instance->staging;
    return tensor->memory == staging->memory && tensor->size > 0 &&
           (uintptr_t)tensor->data % TENSOR_ALIGNMENT == 0 &&
           (tensor->memory == IMUX_DEVICE || dtype_tolerates_races(tensor->dtype) ||
            staging_holds(staging, tensor->data));
}

/* Runtimes assume that a bool is 0 or 1, and some size their outputs by it. */
static void normalize_bools(const imux_tensor *tensor)
{
    uint8_t *bytes = tensor->data;
    for (size_t i = 0, size = tensor->size; i < size; i++)
        bytes[i] = bytes[i] != 0;
}

static imux_status vet_staged_input(const imux_tensor *input, imux_error *error)
{
    if (input->dtype == IMUX_BOOL)
        normalize_bools(input);
    if (input->dtype != IMUX_STRING || tensor_check_strings(input, error) == IMUX_OK)
        return IMUX_OK;
    error_add_context(error, "input '%s'", input->name);
    return error->status;
}

static imux_status stage_inputs(struct instance *instance, imux_error *error)
{
    const imux_signature *signature = &instance->model->signature;
    for (size_t i = 0; i < signature->input_count; i++) {
        const imux_tensor *given = &instance->work->inputs[i];
        imux_tensor *input = &instance->inputs[i];
        *input = given->name ? *given : (imux_tensor){.name = NULL};
        if (!given->name || usable_in_place(instance, given))
            continue;
        input->memory = signature->memory;
        TRY(staging_take(&instance->staging, given->name, given->size, &input->data, error));
        TRY(staging_copy(&instance->staging, input->data, input->memory, given->data, given->memory,
                         given->size, error));
    }
    instance->staged_inputs_end = instance->staging.used;
    if (signature->memory == IMUX_DEVICE)
        return IMUX_OK;
    TRY(staging_settle(&instance->staging, error));
    for (size_t i = 0; i < signature->input_count; i++)
        TRY(vet_staged_input(&instance->inputs[i], error));
    return IMUX_OK;
}

imux_status instance_place_output(struct instance *instance, uint32_t index, imux_memory preferred,
                                  imux_error *error)
{
    imux_tensor *tensor = &instance->outputs[index].tensor;
    TRY(response_allocate(&instance->response, index,
                          &(imux_allocation_request){tensor->name, tensor->size, preferred}, error));
    tensor->data = instance->allocations[index].allocation.data;
    tensor->memory = instance->allocations[index].allocation.memory;
    return IMUX_OK;
}

static imux_status size_output(imux_tensor *tensor, size_t strings_size, imux_error *error)
{
    if ((tensor->dtype == IMUX_STRING) != (strings_size != IMUX_UNKNOWN_SIZE))
        return error_set(error, IMUX_EXECUTION_FAILED, "strings, and only strings, take allocate_strings");
    if (tensor->dtype != IMUX_STRING)
        return tensor_size(tensor, &tensor->size, error);
    tensor->size = strings_size;
    return tensor_validate(tensor, error);
}

static imux_status place_output(struct instance *instance, uint32_t index, uint32_t rank,
                                const int64_t *shape, size_t strings_size, void **data, imux_error *error)
{
    const imux_signature *signature = &instance->model->signature;
    if (index >= signature->output_count || !instance->outputs[index].wanted)
        return error_set(error, IMUX_EXECUTION_FAILED, "the back end produced output %u, which is not wanted",
                         index);
    struct instance_output *output = &instance->outputs[index];
    imux_tensor *tensor = &output->tensor;
    tensor->rank = rank;
    for (uint32_t i = 0; i < MIN(rank, IMUX_MAX_RANK); i++)
        tensor->shape[i] = shape[i];
    if (size_output(tensor, strings_size, error) != IMUX_OK) {
        error_add_context(error, "output '%s'", tensor->name);
        return error->status;
    }
    TRY(instance_place_output(instance, index,
                              tensor->dtype == IMUX_STRING ? IMUX_HOST : instance->work->preferred, error));
    output->staged = NULL;
    if (!usable_in_place(instance, tensor))
        TRY(staging_take(&instance->staging, tensor->name, tensor->size, &output->staged, error));
    *data = output->staged ? output->staged : tensor->data;
    /* Staging holds other clients' data, and a plugin may not write all of its output. */
    if (instance->model->config->plugin && tensor->size > 0 && staging_holds(&instance->staging, *data))
        return staging_clear(&instance->staging, *data, tensor->size, error);
    return IMUX_OK;
}

static imux_status allocate_sized(const imux_batch *batch, uint32_t index, uint32_t rank,
                                  const int64_t *shape, size_t strings_size, void **data, imux_error *error)
{
    struct instance *instance = CONTAINER_OF(batch, struct instance, batch);
    imux_status status = place_output(instance, index, rank, shape, strings_size, data, error);
    if (status != IMUX_OK && instance->output_error.status == IMUX_OK)
        instance->output_error = *error;
    return status;
}

static imux_status allocate_output(const imux_batch *batch, uint32_t index, uint32_t rank,
                                   const int64_t *shape, void **data, imux_error *error)
{
    return allocate_sized(batch, index, rank, shape, IMUX_UNKNOWN_SIZE, data, error);
}

static void discard_outputs(const imux_batch *batch)
{
    struct instance *instance = CONTAINER_OF(batch, struct instance, batch);
    instance->output_error.status = IMUX_OK;
    staging_settle(&instance->staging, &instance->output_error);
    instance->staging.is_busy = instance->staging.memory == IMUX_DEVICE;
    response_release(&instance->response);
    response_start(&instance->response, instance->work->allocator, instance->allocations,
                   instance->response.count);
    staging_rewind(&instance->staging, instance->staged_inputs_end);
}

static imux_status unstage_outputs(struct instance *instance, imux_error *error)
{
    for (size_t i = 0; i < instance->work->wanted_count; i++) {
        uint32_t index = instance->work->wanted[i];
        const struct instance_output *output = &instance->outputs[index];
        const imux_tensor *tensor = &output->tensor;
        if (!instance->allocations[index].allocated)
            return error_set(error, IMUX_EXECUTION_FAILED, "the back end did not produce output '%s'",
                             tensor->name);
        if (output->staged)
            TRY(staging_copy(&instance->staging, tensor->data, tensor->memory, output->staged,
                             instance->model->signature.memory, tensor->size, error));
    }
    return IMUX_OK;
}

imux_status instance_begin(struct instance *instance, imux_error *error)
{
    staging_rewind(&instance->staging, 0);
    instance->response.count = 0;
    TRY(fatal_latch_check(instance->model->latch, error));
    return device_enter(instance->model->device, error);
}

static void prepare_run(struct instance *instance, const struct work *work)
{
    size_t output_count = instance->model->signature.output_count;
    instance->work = work;
    instance->staging.pins = work->pins;
    instance->batch.wanted = work->wanted;
    instance->batch.wanted_count = work->wanted_count;
    instance->batch.stream = instance->staging.stream;
    instance->output_error.status = IMUX_OK;
    for (size_t i = 0; i < output_count; i++)
        instance->outputs[i].wanted = false;
    for (size_t i = 0; i < work->wanted_count; i++)
        instance->outputs[work->wanted[i]].wanted = true;
    response_start(&instance->response, work->allocator, instance->allocations, output_count);
}

static void note_running(struct instance *instance, int64_t since)
{
    instance->stopwatch.last_read = clock_now();
    instance->stopwatch.running += instance->stopwatch.last_read - since;
}

static imux_status call_backend(struct instance *instance, imux_error *error)
{
    int64_t since = instance_now(instance);
    error_clear(error);
    imux_status status =
        error_adopt(error, instance->model->backend.run(instance->state, &instance->batch, error));
    note_running(instance, since);
    if (instance->output_error.status != IMUX_OK && !error->fatal)
        return error_copy(error, &instance->output_error);
    return status;
}

static imux_status await_stream(struct instance *instance, imux_error *error)
{
    if (instance->staging.memory != IMUX_DEVICE)
        return staging_settle(&instance->staging, error);
    int64_t since = instance_now(instance);
    imux_status status = staging_settle(&instance->staging, error);
    note_running(instance, since);
    return status;
}

imux_status instance_execute(struct instance *instance, const struct work *work, imux_error *error)
{
    prepare_run(instance, work);
    TRY(stage_inputs(instance, error));
    TRY(staging_flush(&instance->staging, error));
    instance->staging.is_busy |= instance->staging.memory == IMUX_DEVICE;
    TRY(call_backend(instance, error));
    TRY(unstage_outputs(instance, error));
    return await_stream(instance, error);
}

imux_status instance_fail(struct instance *instance, imux_error *error)
{
    /* Queued work may still touch the buffers that are about to be reused. */
    imux_error late;
    if (!error->fatal && staging_settle(&instance->staging, &late) != IMUX_OK &&
        (late.fatal || instance->owes_copies)) {
        *error = late;
        error->fatal = true;
    }
    if (error->fatal)
        fatal_latch_set(instance->model->latch, error);
    response_release(&instance->response);
    return error->status;
}

void instance_discard(struct instance *instance)
{
    imux_error error;
    error_clear(&error);
    instance_fail(instance, &error);
}

imux_status instance_run(struct instance *instance, const struct work *work, imux_error *error)
{
    if (instance_begin(instance, error) != IMUX_OK || instance_execute(instance, work, error) != IMUX_OK)
        return instance_fail(instance, error);
    return IMUX_OK;
}

void instance_interrupt(const struct instance *instance)
{
    if (instance->model->backend.interrupt)
        instance->model->backend.interrupt(instance->state);
}

size_t instance_size(const imux_signature *signature)
{
    return sizeof(struct instance) +
           (2 * signature->input_count + signature->output_count) * sizeof(imux_tensor) +
           signature->output_count * (sizeof(struct instance_output) + sizeof(struct response_output));
}

struct instance *instance_init(void *block, const struct loaded_model *model)
{
    const imux_signature *signature = &model->signature;
    struct instance *instance = block;
    instance->model = model;
    instance->inputs = (void *)(instance + 1);
    instance->merged_inputs = instance->inputs + signature->input_count;
    instance->merged_outputs = instance->merged_inputs + signature->input_count;
    instance->outputs = (void *)(instance->merged_outputs + signature->output_count);
    instance->allocations = (void *)(instance->outputs + signature->output_count);
    for (size_t i = 0; i < signature->output_count; i++)
        instance->outputs[i].tensor =
            (imux_tensor){.name = signature->outputs[i].name, .dtype = signature->outputs[i].dtype};
    instance->batch = (imux_batch){.struct_size = sizeof(imux_batch),
                                   .inputs = instance->inputs,
                                   .allocate_output = allocate_output,
                                   .allocate_strings = allocate_sized,
                                   .discard_outputs = discard_outputs};
    return instance;
}
