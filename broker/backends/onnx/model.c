#include "broker/backends/onnx/model.h"

#include <stdlib.h>

#include "broker/backends/onnx/gpu.h"
#include "broker/backends/onnx/session.h"
#include "shared/util/log.h"
#include "shared/util/proc.h"
#include "shared/util/util.h"

/* The memory that loading a model may take, for it to be loaded twice. */
#define LARGEST_LOADED_TWICE (384 * MIB)

static imux_status refuse_host_only(const char *name, imux_error *error)
{
    return error_set(error, IMUX_UNSUPPORTED, "'%s' holds strings or maps, which the GPU has not", name);
}

static imux_status check_types(const struct onnx_signature *signature, imux_error *error)
{
    for (size_t i = 0; i < signature->input_count; i++)
        if (signature->inputs[i].dtype == IMUX_STRING)
            return refuse_host_only(signature->inputs[i].name, error);
    for (size_t i = 0; i < signature->output_count; i++)
        if (signature->outputs[i].dtype == IMUX_STRING || signature->rules[i].form != ONNX_TENSOR)
            return refuse_host_only(signature->outputs[i].name, error);
    return IMUX_OK;
}

static imux_status inspect(struct onnx_model *model, const OrtSession *session, imux_error *error)
{
    TRY(onnx_signature_read(&model->signature, session, error));
    TRY(check_types(&model->signature, error));
    return onnx_session_count_nodes(session, &model->placement, error);
}

/* Streams are declared only once the signature is known, so this session is not one that serves. */
static imux_status load_on_gpu(struct onnx_model *model, imux_error *error)
{
    OrtSession *session;
    TRY(onnx_gpu_choose_target(&model->target, &model->options, error));
    TRY(onnx_session_open(&model->target, &model->options, NULL, &session, error));
    imux_status status = inspect(model, session, error);
    ort->ReleaseSession(session);
    TRY(status);
    model->placement.device_memory_limit = model->target.memory_limit;
    return ort_check(ort->CreateMemoryInfo("Cuda", OrtDeviceAllocator, model->target.ordinal,
                                           OrtMemTypeDefault, &model->memory),
                     IMUX_OUT_OF_MEMORY, error);
}

/* A session's number of threads is fixed, and two sessions cannot share their weights. */
static imux_status open_sessions(struct onnx_model *model, imux_error *error)
{
    struct onnx_options single = model->options;
    size_t before = proc_resident_bytes(PROC_SELF);
    TRY(onnx_session_open(&model->target, &model->options, NULL, &model->session, error));
    uint32_t threads = (uint32_t)onnx_session_threads(&model->target, &model->options);
    if (model->options.threads || threads == 1 || model->options.config->cpu_instances < threads ||
        proc_resident_bytes(PROC_SELF) > before + LARGEST_LOADED_TWICE)
        return IMUX_OK;
    single.threads = 1;
    return onnx_session_open(&model->target, &single, NULL, &model->single_thread_session, error);
}

static imux_status load_on_cpu(struct onnx_model *model, imux_error *error)
{
    model->target = (struct onnx_target){.provider = PROVIDER_CPU};
    TRY(open_sessions(model, error));
    TRY(ort_check(ort->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &model->memory),
                  IMUX_OUT_OF_MEMORY, error));
    return onnx_signature_read(&model->signature, model->session, error);
}

static imux_status fill(struct onnx_model *model, const imux_model_config *config, imux_error *error)
{
    TRY(onnx_options_read(&model->options, config, error));
    if (!config->cuda_function)
        return load_on_cpu(model, error);
    imux_status status = load_on_gpu(model, error);
    if (status != IMUX_UNSUPPORTED || model->options.provider)
        return status;
    error_copy(&model->why_cpu, error);
    model->placement.why_cpu = model->why_cpu.message;
    onnx_signature_destroy(&model->signature);
    model->signature = (struct onnx_signature){0};
    return load_on_cpu(model, error);
}

imux_status onnx_model_load(const imux_model_config *config, void **loaded, imux_error *error)
{
    TRY(ort_load(error));
    struct onnx_model *model = calloc(1, sizeof *model);
    if (!model)
        return error_from_errno(error, "cannot allocate a model");
    imux_status status = fill(model, config, error);
    if (status != IMUX_OK) {
        onnx_model_unload(model);
        return status;
    }
    if (model->signature.omitted_count)
        log_line("model '%s' is served without %zu of its outputs, starting with %s", config->name,
                 model->signature.omitted_count, model->signature.first_omission.message);
    *loaded = model;
    return IMUX_OK;
}

void onnx_model_describe(void *loaded, imux_signature *signature)
{
    const struct onnx_model *model = loaded;
    const struct onnx_signature *own = &model->signature;
    *signature = (imux_signature){own->inputs, own->input_count, own->outputs, own->output_count,
                                  model->target.provider == PROVIDER_CPU ? IMUX_HOST : IMUX_DEVICE};
}

void onnx_model_locate(void *loaded, imux_placement *placement)
{
    const struct onnx_model *model = loaded;
    *placement = model->placement;
    placement->provider = onnx_provider_name(model->target.provider);
}

void onnx_model_unload(void *loaded)
{
    struct onnx_model *model = loaded;
    onnx_signature_destroy(&model->signature);
    ort->ReleaseMemoryInfo(model->memory);
    ort->ReleaseSession(model->single_thread_session);
    ort->ReleaseSession(model->session);
    free(model);
}
