#include "broker/backends/python/backend.h"

#include "broker/backends/batch_output.h"
#include "broker/backends/python/model.h"
#include "shared/util/error.h"
#include "shared/util/log.h"
#include "shared/util/proc.h"
#include "shared/util/tensor.h"

static void describe(void *loaded, imux_signature *signature)
{
    const struct python_model *model = loaded;
    *signature = (imux_signature){model->inputs.specs, model->inputs.count, model->outputs.specs,
                                  model->outputs.count, IMUX_HOST};
}

static imux_status create_instance(void *loaded, const imux_instance_config *config, void **instance,
                                   imux_error *error)
{
    (void)error;
    *instance = &((struct python_model *)loaded)->instances[config->index];
    return IMUX_OK;
}

struct run {
    const struct python_model *model;
    const imux_batch *batch;
};

static imux_status deliver(const imux_batch *batch, uint32_t index, const imux_tensor *output,
                           imux_error *error)
{
    imux_tensor placed = *output;
    TRY(batch_output_allocate(batch, index, &placed, error));
    if (output->size)
        memcpy(placed.data, output->data, output->size);
    return IMUX_OK;
}

static imux_status read_outputs(void *context, const struct runner_message *reply,
                                struct runner_channel *channel, imux_error *error)
{
    const struct run *run = context;
    const struct json_specs *outputs = &run->model->outputs;
    bool is_wanted[IMUX_MAX_TENSORS] = {false};
    for (size_t i = 0; i < run->batch->wanted_count; i++)
        is_wanted[run->batch->wanted[i]] = true;
    if (reply->count != outputs->count)
        return error_set(error, IMUX_PROTOCOL_ERROR, "its process sent %zu outputs, expected %zu",
                         reply->count, outputs->count);
    for (uint32_t i = 0; i < outputs->count; i++) {
        imux_tensor output;
        TRY(runner_channel_next_tensor(channel, &output, error));
        TRY(tensor_check(&output, &outputs->specs[i], error));
        if (is_wanted[i])
            TRY(deliver(run->batch, i, &output, error));
    }
    return IMUX_OK;
}

static imux_status run_once(struct python_instance *instance, const imux_batch *batch, imux_error *error)
{
    const struct python_model *model = instance->model;
    const struct model_config *settings = model->config->settings;
    TRY(python_instance_revive(instance, error));
    imux_status status = runner_call(
        &instance->runner, &(struct runner_message){RUNNER_RUN, NULL, batch->inputs, model->inputs.count},
        settings->hang_time, read_outputs, &(struct run){model, batch}, error);
    if (status != IMUX_OK && !instance->runner.process.pid)
        log_line("model '%s': %s", settings->name, error->message);
    return status;
}

/* A process that died just before it was called has run nothing, so another may. */
static imux_status run(void *state, const imux_batch *batch, imux_error *error)
{
    struct python_instance *instance = state;
    imux_status status = run_once(instance, batch, error);
    if (status == IMUX_BROKER_LOST && runner_channel_is_unread(&instance->runner.channel))
        return run_once(instance, batch, error);
    return status;
}

/* A failure may have changed any process that was asked. Those start again, with the weights from before. */
static imux_status update_weights(void *loaded, const imux_tensor *weights, size_t count, imux_error *error)
{
    struct python_model *model = loaded;
    imux_status status = IMUX_OK;
    uint32_t asked = 0;
    while (status == IMUX_OK && asked < model->instance_count) {
        struct python_instance *instance = &model->instances[asked++];
        status = python_instance_revive(instance, error);
        if (status == IMUX_OK)
            status = python_instance_send_weights(instance, weights, count, error);
    }
    while (status != IMUX_OK && asked > 0)
        runner_stop(&model->instances[--asked].runner);
    return status;
}

static uint32_t max_batch(void *loaded)
{
    return ((const struct python_model *)loaded)->is_batched ? MAX_BATCH_ROWS : 0;
}

bool python_model_takes_weights(const void *model)
{
    return ((const struct python_model *)model)->takes_weights;
}

size_t python_model_memory(const void *loaded)
{
    const struct python_model *model = loaded;
    size_t total = 0, bytes;
    for (uint32_t i = 0; i < model->instance_count; i++)
        if (proc_read_size(model->instances[i].runner.process.pid, "smaps_rollup", "Pss", &bytes))
            total += bytes;
    return total;
}

const imux_backend python_backend = {
    .struct_size = sizeof(imux_backend),
    .name = "python",
    .load = python_model_load,
    .describe = describe,
    .create_instance = create_instance,
    .run = run,
    .unload = python_model_unload,
    .update_weights = update_weights,
    .max_batch = max_batch,
};
