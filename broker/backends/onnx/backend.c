#include "broker/backends/onnx/backend.h"

#include <stdlib.h>
#include <string.h>

#include "broker/backends/onnx/denormals.h"
#include "broker/backends/onnx/gpu.h"
#include "broker/backends/onnx/model.h"
#include "broker/backends/onnx/session.h"
#include "broker/backends/onnx/value.h"
#include "shared/util/log.h"
#include "shared/util/tensor.h"

/* A value over our memory. It is kept, since a client's next request usually has the same place and shape. */
struct view {
    OrtValue *value;
    void *data;
    uint32_t rank;
    int64_t shape[IMUX_MAX_RANK];
};

struct onnx_instance {
    struct onnx_model *model;
    struct onnx_gpu_session gpu; /* zeroed on the CPU */
    OrtRunOptions *options;
    atomic_bool interrupted;
    struct view views[]; /* the inputs', then the outputs' */
};

static size_t view_count(const struct onnx_model *model)
{
    return model->signature.input_count + model->signature.output_count;
}

static void destroy_instance(void *state)
{
    struct onnx_instance *instance = state;
    ort->ReleaseIoBinding(instance->gpu.binding);
    ort->ReleaseSession(instance->gpu.session);
    for (size_t i = 0; i < view_count(instance->model); i++)
        ort->ReleaseValue(instance->views[i].value);
    ort->ReleaseRunOptions(instance->options);
    free(instance);
}

static imux_status set_up(struct onnx_instance *instance, void *stream, imux_error *error)
{
    const struct onnx_model *model = instance->model;
    struct onnx_gpu_session *gpu = &instance->gpu;
    TRY(onnx_session_run_options(&model->target, &model->options, &instance->options, error));
    if (model->target.provider == PROVIDER_CPU)
        return IMUX_OK;
    *gpu = (struct onnx_gpu_session){.target = &model->target, .memory = model->memory, .stream = stream};
    TRY(onnx_session_open(gpu->target, &model->options, stream, &gpu->session, error));
    return ort_check(ort->CreateIoBinding(gpu->session, &gpu->binding), IMUX_OUT_OF_MEMORY, error);
}

static imux_status create_instance(void *model, const imux_instance_config *config, void **created,
                                   imux_error *error)
{
    struct onnx_instance *instance = calloc(1, sizeof *instance + view_count(model) * sizeof(struct view));
    if (!instance)
        return error_from_errno(error, "cannot allocate an instance");
    instance->model = model;
    imux_status status = set_up(instance, config->stream, error);
    if (status == IMUX_OK)
        *created = instance;
    else
        destroy_instance(instance);
    return status;
}

static imux_status point_view(const struct onnx_model *model, struct view *view, const imux_tensor *tensor,
                              imux_error *error)
{
    size_t shape_size = tensor->rank * sizeof *tensor->shape;
    bool is_copy = tensor->dtype == IMUX_STRING;
    if (!is_copy && view->value && view->data == tensor->data && view->rank == tensor->rank &&
        memcmp(view->shape, tensor->shape, shape_size) == 0)
        return IMUX_OK;
    ort->ReleaseValue(view->value);
    view->value = NULL;
    if (is_copy)
        return onnx_value_from_strings(tensor, &view->value, error);
    view->data = tensor->data;
    view->rank = tensor->rank;
    memcpy(view->shape, tensor->shape, shape_size);
    return ort_check(ort->CreateTensorWithDataAsOrtValue(model->memory, tensor->data, tensor->size,
                                                         tensor->shape, tensor->rank,
                                                         ort_from_dtype(tensor->dtype), &view->value),
                     IMUX_EXECUTION_FAILED, error);
}

static imux_status bind_inputs(struct onnx_instance *instance, const imux_batch *batch,
                               struct onnx_call *call, imux_error *error)
{
    call->input_count = 0;
    for (size_t i = 0; i < instance->model->signature.input_count; i++) {
        if (!batch->inputs[i].name)
            continue;
        TRY(point_view(instance->model, &instance->views[i], &batch->inputs[i], error));
        call->input_names[call->input_count] = batch->inputs[i].name;
        call->inputs[call->input_count++] = instance->views[i].value;
    }
    return IMUX_OK;
}

static imux_status bind_outputs(struct onnx_instance *instance, const imux_batch *batch, bool trust_shapes,
                                struct onnx_call *call, imux_error *error)
{
    const struct onnx_signature *signature = &instance->model->signature;
    call->any_in_place = false;
    call->output_count = batch->wanted_count;
    for (size_t i = 0; i < batch->wanted_count; i++) {
        uint32_t index = batch->wanted[i];
        imux_tensor output;
        call->output_names[i] = signature->rules[index].value_name;
        call->outputs[i] = NULL;
        call->in_place[i] = trust_shapes && onnx_signature_predict(signature, index, batch->inputs, &output);
        if (!call->in_place[i])
            continue;
        struct view *view = &instance->views[signature->input_count + index];
        TRY(tensor_size(&output, &output.size, error));
        TRY(batch->allocate_output(batch, index, output.rank, output.shape, &output.data, error));
        TRY(point_view(instance->model, view, &output, error));
        call->outputs[i] = view->value;
        call->any_in_place = true;
    }
    return IMUX_OK;
}

static void check_declared_shape(struct onnx_model *model, const imux_batch *batch, uint32_t index,
                                 const OrtValue *value)
{
    imux_tensor declared;
    if (model->shapes_unreliable ||
        !onnx_signature_predict(&model->signature, index, batch->inputs, &declared) ||
        onnx_value_has_shape(value, &declared) || atomic_exchange(&model->shapes_unreliable, true))
        return;
    log_line(
        "model '%s': output '%s' does not have the shape that it declares, so outputs are copied from now on",
        model->options.config->name, model->signature.outputs[index].name);
}

static imux_status invoke(struct onnx_instance *instance, const imux_batch *batch, struct onnx_call *call,
                          imux_error *error)
{
    OrtSession *session =
        batch->is_narrow ? instance->model->single_thread_session : instance->model->session;
    bool flushes_denormals = instance->model->options.flushes_denormals;
    if (flushes_denormals)
        denormals_flush(true);
    imux_status status =
        instance->gpu.session
            ? onnx_gpu_run(&instance->gpu, instance->options, call, error)
            : ort_check(ort->Run(session, instance->options, call->input_names, call->inputs,
                                 call->input_count, call->output_names, call->output_count, call->outputs),
                        IMUX_EXECUTION_FAILED, error);
    if (flushes_denormals)
        denormals_flush(false);
    for (size_t i = 0; i < batch->wanted_count; i++) {
        if (call->in_place[i])
            continue;
        if (status == IMUX_OK) {
            check_declared_shape(instance->model, batch, batch->wanted[i], call->outputs[i]);
            status = onnx_value_copy_out(&instance->model->signature, batch->wanted[i], call->outputs[i],
                                         instance->gpu.session ? IMUX_DEVICE : IMUX_HOST, batch, error);
        }
        ort->ReleaseValue(call->outputs[i]);
    }
    return status;
}

static imux_status run(void *state, const imux_batch *batch, imux_error *error)
{
    struct onnx_instance *instance = state;
    struct onnx_model *model = instance->model;
    struct onnx_call call;
    if (instance->interrupted) {
        instance->interrupted = false;
        TRY_ORT(ort->RunOptionsUnsetTerminate(instance->options));
    }
    TRY(bind_inputs(instance, batch, &call, error));
    TRY(bind_outputs(instance, batch, !model->shapes_unreliable, &call, error));
    imux_status status = invoke(instance, batch, &call, error);
    if (status != IMUX_EXECUTION_FAILED || !call.any_in_place || instance->interrupted)
        return status;
    /* Only a second run tells a wrongly declared output shape from any other failure. */
    batch->discard_outputs(batch);
    TRY(bind_outputs(instance, batch, false, &call, error));
    return invoke(instance, batch, &call, error);
}

static void interrupt(void *state)
{
    struct onnx_instance *instance = state;
    ort_check(ort->RunOptionsSetTerminate(instance->options), IMUX_EXECUTION_FAILED, NULL);
    instance->interrupted = true;
}

static int thread_count(void *loaded)
{
    const struct onnx_model *model = loaded;
    return onnx_session_threads(&model->target, &model->options);
}

static bool can_narrow(void *loaded)
{
    return ((const struct onnx_model *)loaded)->single_thread_session != NULL;
}

const imux_backend onnx_backend = {
    .struct_size = sizeof(imux_backend),
    .name = "onnxruntime",
    .load = onnx_model_load,
    .describe = onnx_model_describe,
    .create_instance = create_instance,
    .destroy_instance = destroy_instance,
    .run = run,
    .interrupt = interrupt,
    .unload = onnx_model_unload,
    .thread_count = thread_count,
    .can_narrow = can_narrow,
    .locate = onnx_model_locate,
};
