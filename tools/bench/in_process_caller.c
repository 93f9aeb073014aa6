/* A call with no broker. Tensors that are not where the model runs are copied there and back, each call. */
#include <malloc.h>

#include "shared/util/error.h"
#include "tools/bench/caller.h"
#include "tools/bench/memory.h"

static const struct runtime *runtime;
static imux_tensor caller_inputs[MAX_TURNS][IMUX_MAX_TENSORS], model_inputs[MAX_TURNS][IMUX_MAX_TENSORS];
static imux_tensor caller_outputs[IMUX_MAX_TENSORS];
static const imux_tensor *latest_outputs;
static size_t input_count, output_count;
static bool needs_transfers;

static imux_status prepare_input(const imux_tensor *planned, imux_tensor *input, imux_tensor *model_input,
                                 imux_memory model_memory, imux_error *error)
{
    *input = *planned;
    TRY(memory_allocate(input->memory, input->size, &input->data, error));
    TRY(memory_fill(input, planned, error));
    *model_input = *input;
    model_input->memory = model_memory;
    return needs_transfers ? memory_allocate(model_memory, input->size, &model_input->data, error) : IMUX_OK;
}

static imux_status prepare_turn(const struct setting *setting, size_t turn, imux_error *error)
{
    for (size_t i = 0; i < input_count; i++)
        TRY(prepare_input(&setting->workloads[turn].inputs[i], &caller_inputs[turn][i],
                          &model_inputs[turn][i], setting->target->signature->memory, error));
    return runtime->bind(turn, model_inputs[turn], input_count, error);
}

static imux_status open_in_process(const struct setting *setting, imux_error *error)
{
    const struct target *target = setting->target;
    imux_memory caller_memory = setting->options->memory, model_memory = target->signature->memory;
    if (caller_memory == IMUX_DEVICE || model_memory == IMUX_DEVICE)
        TRY(memory_use_gpu(report_text(target->endpoints[0].status, "device.uuid"), error));
    needs_transfers = caller_memory != model_memory;
    input_count = setting->workloads[0].input_count;
    output_count = target->signature->output_count;
    for (size_t i = 0; i < output_count; i++)
        caller_outputs[i].memory = caller_memory;
    runtime = report_text(target->model, "plugin") ? &plugin_runtime : &onnx_runtime;
    TRY(runtime->load(setting, error));
    /* What loading freed would otherwise count as the runtime's own memory, and flatter the broker. */
    malloc_trim(0);
    for (size_t turn = 0; turn < setting->turn_count; turn++)
        TRY(prepare_turn(setting, turn, error));
    return IMUX_OK;
}

static imux_status transfer(imux_tensor *to, const imux_tensor *from, size_t count, imux_error *error)
{
    for (size_t i = 0; i < count; i++)
        TRY(memory_transfer(&to[i], &from[i], error));
    return IMUX_OK;
}

static imux_status call_in_process(size_t turn, imux_error *error)
{
    if (needs_transfers)
        TRY(transfer(model_inputs[turn], caller_inputs[turn], input_count, error));
    if (needs_transfers && model_inputs[turn][0].memory == IMUX_HOST)
        TRY(memory_synchronize(error));
    TRY(runtime->run(turn, &latest_outputs, error));
    if (needs_transfers)
        TRY(transfer(caller_outputs, latest_outputs, output_count, error));
    return memory_synchronize(error);
}

static imux_status get_outputs(size_t turn, const imux_tensor **outputs, imux_error *error)
{
    (void)turn, (void)error;
    *outputs = needs_transfers ? caller_outputs : latest_outputs;
    return IMUX_OK;
}

const struct caller in_process_caller = {
    .open = open_in_process, .call = call_in_process, .outputs = get_outputs};
