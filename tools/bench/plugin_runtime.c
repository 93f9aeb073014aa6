/* A plugin, called directly: one instance, which writes into the same outputs each time. */
#include <string.h>

#include "shared/gpu/cuda_driver.h"
#include "shared/util/error.h"
#include "shared/util/plugin_loader.h"
#include "shared/util/tensor.h"
#include "tools/bench/caller.h"
#include "tools/bench/memory.h"

static imux_backend backend;
static imux_model_config config;
static void *instance;
static const imux_signature *signature;
static imux_tensor inputs[MAX_TURNS][IMUX_MAX_TENSORS], outputs[IMUX_MAX_TENSORS];
static uint32_t wanted[IMUX_MAX_TENSORS];
static imux_batch batch;
static size_t runs, turn_count;

/* A turn's first two runs find different bytes in their outputs, which exposes an output that is not written.
 */
static imux_status scribble(const imux_tensor *output, imux_error *error)
{
    uint8_t byte = runs < turn_count ? 0xa5 : 0x5a;
    if (output->memory == IMUX_DEVICE)
        return cuda_check(cuda.set_bytes((CUdeviceptr)output->data, byte, output->size, batch.stream),
                          "filling an output", error);
    memset(output->data, byte, output->size);
    return IMUX_OK;
}

static imux_status allocate_sized(const imux_batch *self, uint32_t index, uint32_t rank, const int64_t *shape,
                                  size_t size, void **data, imux_error *error)
{
    if (index >= self->wanted_count || rank > IMUX_MAX_RANK)
        return error_set(error, IMUX_INVALID_ARGUMENT, "there is no output %u of rank %u", index, rank);
    imux_tensor *output = &outputs[index];
    output->rank = rank;
    for (uint32_t axis = 0; axis < rank; axis++)
        output->shape[axis] = shape[axis];
    if (size == IMUX_UNKNOWN_SIZE)
        TRY(tensor_size(output, &size, error));
    TRY(memory_resize(output, size, error));
    *data = output->data;
    return runs < 2 * turn_count ? scribble(output, error) : IMUX_OK;
}

static imux_status allocate_output(const imux_batch *self, uint32_t index, uint32_t rank,
                                   const int64_t *shape, void **data, imux_error *error)
{
    return allocate_sized(self, index, rank, shape, IMUX_UNKNOWN_SIZE, data, error);
}

/* They are kept for reuse. */
static void discard_outputs(const imux_batch *self)
{
    (void)self;
}

static imux_status create_instance(void *model, imux_error *error)
{
    static void *memory[IMUX_MAX_DECLARATIONS];
    imux_memory_declaration declarations[IMUX_MAX_DECLARATIONS] = {0};
    size_t count = backend.declare ? backend.declare(model, declarations) : 0;
    for (size_t i = 0; i < count; i++)
        TRY(memory_allocate(declarations[i].memory, declarations[i].size, &memory[i], error));
    instance = model;
    if (!backend.create_instance)
        return IMUX_OK;
    imux_instance_config settings = {
        .struct_size = sizeof settings, .memory = memory, .stream = batch.stream};
    return error_adopt(error, backend.create_instance(model, &settings, &instance, error));
}

static void prepare_batch(void)
{
    for (uint32_t i = 0; i < signature->output_count; i++) {
        wanted[i] = i;
        outputs[i] = (imux_tensor){.dtype = signature->outputs[i].dtype, .memory = signature->memory};
    }
    batch = (imux_batch){.struct_size = sizeof batch,
                         .wanted = wanted,
                         .wanted_count = signature->output_count,
                         .stream = memory_stream(),
                         .allocate_output = allocate_output,
                         .allocate_strings = allocate_sized,
                         .discard_outputs = discard_outputs};
}

static imux_status load_plugin(const struct setting *setting, imux_error *error)
{
    const struct target *target = setting->target;
    void *library, *model;
    signature = target->signature;
    turn_count = setting->turn_count;
    TRY(plugin_open(report_text(target->model, "plugin"), &library, &backend, error));
    config = (imux_model_config){
        .struct_size = sizeof config,
        .name = target->name,
        .path = report_text(target->model, "path"),
        .cuda_function = signature->memory == IMUX_DEVICE ? cuda_function : NULL,
    };
    error_clear(error);
    TRY(error_adopt(error, backend.load(&config, &model, error)));
    imux_signature own = {0};
    backend.describe(model, &own);
    if (own.memory != signature->memory || own.input_count != signature->input_count ||
        own.output_count != signature->output_count)
        return error_set(error, IMUX_UNSUPPORTED, "without its options the plugin describes another model");
    prepare_batch();
    return create_instance(model, error);
}

static imux_status bind_plugin(size_t turn, const imux_tensor *given, size_t count, imux_error *error)
{
    (void)error;
    for (size_t i = 0; i < count; i++)
        inputs[turn][tensor_spec_find(signature->inputs, signature->input_count, given[i].name, i)] =
            given[i];
    return IMUX_OK;
}

static imux_status run_plugin(size_t turn, const imux_tensor **tensors, imux_error *error)
{
    batch.inputs = inputs[turn];
    imux_status status = backend.run(instance, &batch, error);
    runs++;
    *tensors = outputs;
    return error_adopt(error, status);
}

const struct runtime plugin_runtime = {load_plugin, bind_plugin, run_plugin};
