#include "broker/backends/onnx/gpu.h"

#include <string.h>

#include "shared/gpu/cuda_driver.h"
#include "shared/util/util.h"

static imux_status measure_free_memory(size_t *free_bytes, imux_error *error)
{
    return cuda_check(cuda.mem_get_info(free_bytes, &(size_t){0}), "measuring device memory", error);
}

imux_status onnx_gpu_choose_target(struct onnx_target *target, const struct onnx_options *options,
                                   imux_error *error)
{
    size_t free_bytes;
    TRY(cuda_check(cuda.context_device(&target->ordinal), "finding the GPU", error));
    TRY(measure_free_memory(&free_bytes, error));
    target->provider = options->provider ? options->provider : PROVIDER_CUDA;
    /* There are two instances by default. */
    target->memory_limit = options->gpu_memory_limit ? (size_t)options->gpu_memory_limit : free_bytes / 2;
    return IMUX_OK;
}

/* The runtime has no code for it. These come from its arena, from cudart, and from cuBLAS and cuDNN. */
static bool ran_out_of_memory(const char *message)
{
    static const char *const symptoms[] = {"is smaller than requested bytes", "Failed to allocate memory",
                                           "CUDA failure 2:", "_ALLOC_FAILED"};
    for (size_t i = 0; i < COUNT_OF(symptoms); i++)
        if (strstr(message, symptoms[i]))
            return true;
    return false;
}

/* A sticky error has many wordings, but the driver repeats it to any caller. */
static bool is_context_ruined(void *stream, imux_error *error)
{
    imux_error late;
    if (cuda_check(cuda.stream_synchronize(stream), "running the model", &late) == IMUX_OK || !late.fatal)
        return false;
    error_add_context(error, "%s", late.message);
    error->status = late.status;
    error->fatal = true;
    return true;
}

imux_status onnx_gpu_check(OrtStatus *result, imux_status status, const struct onnx_target *target,
                           void *stream, imux_error *error)
{
    if (!result)
        return IMUX_OK;
    bool out_of_memory = ran_out_of_memory(ort->GetErrorMessage(result));
    ort_check(result, out_of_memory ? IMUX_OUT_OF_MEMORY : status, error);
    size_t free_bytes;
    if (!is_context_ruined(stream, error) && out_of_memory &&
        measure_free_memory(&free_bytes, NULL) == IMUX_OK)
        error_add_context(
            error, "out of GPU memory, with %zu bytes free and a gpu_memory_limit of %zu for each instance",
            free_bytes, target->memory_limit);
    return error_known_failure(error->status);
}

#define TRY_GPU(call) TRY(onnx_gpu_check(call, IMUX_EXECUTION_FAILED, gpu->target, gpu->stream, error))

/* An output left in the binding would be taken as the memory for the next one. */
static imux_status bind(const struct onnx_gpu_session *gpu, const struct onnx_call *call, imux_error *error)
{
    ort->ClearBoundInputs(gpu->binding);
    ort->ClearBoundOutputs(gpu->binding);
    for (size_t i = 0; i < call->input_count; i++)
        TRY_GPU(ort->BindInput(gpu->binding, call->input_names[i], call->inputs[i]));
    for (size_t i = 0; i < call->output_count; i++)
        TRY_GPU(call->in_place[i]
                    ? ort->BindOutput(gpu->binding, call->output_names[i], call->outputs[i])
                    : ort->BindOutputToDevice(gpu->binding, call->output_names[i], gpu->memory));
    return IMUX_OK;
}

static imux_status fetch_allocated_outputs(const struct onnx_gpu_session *gpu, struct onnx_call *call,
                                           imux_error *error)
{
    OrtAllocator *allocator;
    OrtValue **values;
    size_t count;
    TRY_ORT(ort->GetAllocatorWithDefaultOptions(&allocator));
    TRY_ORT(ort->GetBoundOutputValues(gpu->binding, allocator, &values, &count));
    for (size_t i = 0; i < count; i++) {
        if (call->in_place[i])
            ort->ReleaseValue(values[i]);
        else
            call->outputs[i] = values[i];
    }
    allocator->Free(allocator, (void *)values);
    return IMUX_OK;
}

imux_status onnx_gpu_run(const struct onnx_gpu_session *gpu, const OrtRunOptions *options,
                         struct onnx_call *call, imux_error *error)
{
    /* The runtime fetches an input for a node on the CPU without regard to our stream. */
    TRY(cuda_check(cuda.stream_synchronize(gpu->stream), "copying the inputs", error));
    TRY(bind(gpu, call, error));
    TRY_GPU(ort->RunWithBinding(gpu->session, options, gpu->binding));
    for (size_t i = 0; i < call->output_count; i++)
        if (!call->in_place[i])
            return fetch_allocated_outputs(gpu, call, error);
    return IMUX_OK;
}
