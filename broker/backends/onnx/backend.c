#include "broker/backends/onnx/backend.h"

#include <stdlib.h>
#include <string.h>

#include "broker/backends/onnx/denormals.h"
#include "broker/backends/onnx/environment.h"
#include "broker/backends/onnx/gpu.h"
#include "broker/backends/onnx/model.h"
#include "broker/backends/onnx/sequence.h"
#include "broker/backends/onnx/session.h"
#include "broker/backends/onnx/value.h"
#include "shared/util/log.h"
#include "shared/util/tensor.h"

enum { FIRST_RELEASE_THAT_SHOWS_SHAPES = 24 };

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

/* The tensor after a sequence's elements is its shapes. */
static imux_status fill_sequence(struct view *view, const imux_tensor *elements, imux_error *error)
{
    return error_within(onnx_sequence_create(elements, elements + 1, &view->value, error), error,
                        "input '%s'", elements->name);
}

/* Strings and sequences are copies, which would otherwise stay until the next run. */
static void release_copied_inputs(struct onnx_instance *instance)
{
    const struct onnx_signature *signature = &instance->model->signature;
    for (size_t i = 0; i < signature->input_count; i++) {
        if (signature->inputs[i].dtype != IMUX_STRING && signature->input_forms[i] == ONNX_TENSOR)
            continue;
        ort->ReleaseValue(instance->views[i].value);
        instance->views[i].value = NULL;
    }
}

static imux_status bind_inputs(struct onnx_instance *instance, const imux_batch *batch,
                               struct onnx_call *call, imux_error *error)
{
    call->input_count = 0;
    for (size_t i = 0; i < instance->model->signature.input_count; i++) {
        enum onnx_form form = instance->model->signature.input_forms[i];
        if (!batch->inputs[i].name || form == ONNX_SEQUENCE_SHAPES)
            continue;
        TRY(form == ONNX_TENSOR ? point_view(instance->model, &instance->views[i], &batch->inputs[i], error)
                                : fill_sequence(&instance->views[i], &batch->inputs[i], error));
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

static imux_status copy_out(const struct onnx_instance *instance, const imux_batch *batch, uint32_t index,
                            OrtValue *value, imux_error *error)
{
    const struct onnx_signature *signature = &instance->model->signature;
    switch (signature->rules[index].form) {
    case ONNX_SEQUENCE_ELEMENTS:
        return onnx_sequence_copy_elements(value, signature->outputs[index].dtype, index, batch, error);
    case ONNX_SEQUENCE_SHAPES:
        return onnx_sequence_copy_shapes(value, signature->outputs[index - 1].dtype, index, batch, error);
    default:
        check_declared_shape(instance->model, batch, index, value);
        return onnx_value_copy_out(signature, index, value, instance->gpu.session ? IMUX_DEVICE : IMUX_HOST,
                                   batch, error);
    }
}

/* Newer runtimes reshape an output of one element, where they refuse any other that has the wrong shape. */
static imux_status check_in_place(struct view *view, imux_error *error)
{
    ONNXTensorElementDataType type;
    const int64_t *shape;
    size_t rank;
    if (ort_release < FIRST_RELEASE_THAT_SHOWS_SHAPES)
        return IMUX_OK;
    TRY_ORT(ort->GetTensorElementTypeAndShapeDataReference(view->value, &type, &shape, &rank));
    if (rank == view->rank && (rank == 0 || memcmp(shape, view->shape, rank * sizeof *shape) == 0))
        return IMUX_OK;
    view->rank = UINT32_MAX;
    return error_set(error, IMUX_EXECUTION_FAILED, "an output does not have the shape that it declares");
}

static imux_status invoke(struct onnx_instance *instance, const imux_batch *batch, struct onnx_call *call,
                          imux_error *error)
{
    OrtSession *session =
        batch->is_narrow ? instance->model->single_thread_session : instance->model->session;
    bool flushes_denormals = instance->model->options.flushes_denormals;
    if (flushes_denormals)
        denormals_flush(true);
    onnx_environment_enter();
    imux_status status =
        instance->gpu.session
            ? onnx_gpu_run(&instance->gpu, instance->options, call, error)
            : ort_check(ort->Run(session, instance->options, call->input_names, call->inputs,
                                 call->input_count, call->output_names, call->output_count, call->outputs),
                        IMUX_EXECUTION_FAILED, error);
    status = onnx_environment_leave(status, error);
    if (flushes_denormals)
        denormals_flush(false);
    for (size_t i = 0; i < batch->wanted_count; i++) {
        if (call->in_place[i] && status == IMUX_OK)
            status = check_in_place(
                &instance->views[instance->model->signature.input_count + batch->wanted[i]], error);
        if (call->in_place[i])
            continue;
        if (status == IMUX_OK)
            status = copy_out(instance, batch, batch->wanted[i], call->outputs[i], error);
        ort->ReleaseValue(call->outputs[i]);
    }
    return status;
}

static imux_status bind_and_invoke(struct onnx_instance *instance, const imux_batch *batch, imux_error *error)
{
    struct onnx_model *model = instance->model;
    struct onnx_call call;
    if (instance->interrupted) {
        instance->interrupted = false;
        TRY_ORT(ort->RunOptionsUnsetTerminate(instance->options));
    }
    TRY(bind_inputs(instance, batch, &call, error));
    if (bind_outputs(instance, batch, !model->shapes_unreliable, &call, error) == IMUX_OK) {
        imux_status status = invoke(instance, batch, &call, error);
        if (status != IMUX_EXECUTION_FAILED || !call.any_in_place || instance->interrupted)
            return status;
    } else if (error->fatal) {
        return error->status;
    }
    /* Only a second run tells a wrongly declared output shape from any other failure. */
    batch->discard_outputs(batch);
    TRY(bind_outputs(instance, batch, false, &call, error));
    return invoke(instance, batch, &call, error);
}

static imux_status run(void *state, const imux_batch *batch, imux_error *error)
{
    imux_status status = bind_and_invoke(state, batch, error);
    release_copied_inputs(state);
    return status;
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
    .list_metadata = onnx_model_list_metadata,
};
