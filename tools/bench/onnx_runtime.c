/* The leanest call of ONNX Runtime: Run, with the same input and output values each time. */
#include "shared/util/error.h"
#include "shared/util/ort_loader.h"
#include "shared/util/tensor.h"
#include "tools/bench/caller.h"

struct side {
    size_t count;
    const char *names[IMUX_MAX_TENSORS];
    OrtValue *values[IMUX_MAX_TENSORS];
};

struct call {
    struct side inputs, outputs;
    imux_tensor output_tensors[IMUX_MAX_TENSORS];
};

static const imux_signature *signature;
static OrtSession *session;
static OrtMemoryInfo *host;
static struct call calls[MAX_TURNS];
static bool reuses_outputs = true;

static imux_status load_onnx(const struct setting *setting, imux_error *error)
{
    OrtSessionOptions *options;
    signature = setting->target->signature;
    ort_configure(NULL);
    TRY(ort_load(error));
    TRY(ort_open_environment(NULL, error));
    TRY_ORT(ort->CreateSessionOptions(&options));
    TRY_ORT(ort->SetIntraOpNumThreads(options, setting_threads(setting)));
    TRY_ORT(
        ort->CreateSession(ort_environment, report_text(setting->target->model, "path"), options, &session));
    TRY_ORT(ort->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &host));
    return IMUX_OK;
}

/* The runtime's strings are objects, which cannot be laid over our bytes. */
static imux_status refuse_strings(const char *name, imux_dtype dtype, imux_error *error)
{
    return dtype == IMUX_STRING
               ? error_set(error, IMUX_UNSUPPORTED, "'%s' holds strings, expected numbers", name)
               : IMUX_OK;
}

static imux_status bind_onnx(size_t turn, const imux_tensor *tensors, size_t count, imux_error *error)
{
    struct side *inputs = &calls[turn].inputs, *outputs = &calls[turn].outputs;
    inputs->count = count;
    for (size_t i = 0; i < count; i++) {
        const imux_tensor *tensor = &tensors[i];
        TRY(refuse_strings(tensor->name, tensor->dtype, error));
        inputs->names[i] = tensor->name;
        TRY_ORT(ort->CreateTensorWithDataAsOrtValue(host, tensor->data, tensor->size, tensor->shape,
                                                    tensor->rank, ort_from_dtype(tensor->dtype),
                                                    &inputs->values[i]));
    }
    outputs->count = signature->output_count;
    for (size_t i = 0; i < outputs->count; i++) {
        outputs->names[i] = signature->outputs[i].name;
        TRY(refuse_strings(outputs->names[i], signature->outputs[i].dtype, error));
    }
    return IMUX_OK;
}

static imux_status run_session(struct call *call, imux_error *error)
{
    struct side *inputs = &call->inputs, *outputs = &call->outputs;
    return ort_check(ort->Run(session, NULL, inputs->names, (const OrtValue *const *)inputs->values,
                              inputs->count, outputs->names, outputs->count, outputs->values),
                     IMUX_EXECUTION_FAILED, error);
}

static imux_status locate(OrtValue *value, imux_dtype dtype, imux_tensor *tensor, imux_error *error)
{
    OrtTensorTypeAndShapeInfo *info;
    size_t count = 0;
    TRY_ORT(ort->GetTensorMutableData(value, &tensor->data));
    TRY_ORT(ort->GetTensorTypeAndShape(value, &info));
    imux_status status =
        ort_check(ort->GetTensorShapeElementCount(info, &count), IMUX_EXECUTION_FAILED, error);
    ort->ReleaseTensorTypeAndShapeInfo(info);
    tensor->size = (count * dtype_bits(dtype) + 7) / 8;
    return status;
}

static imux_status run_with_new_outputs(struct call *call, imux_error *error)
{
    struct side *outputs = &call->outputs;
    for (size_t i = 0; i < outputs->count; i++) {
        ort->ReleaseValue(outputs->values[i]);
        outputs->values[i] = NULL;
    }
    TRY(run_session(call, error));
    for (size_t i = 0; i < outputs->count; i++)
        TRY(locate(outputs->values[i], signature->outputs[i].dtype, &call->output_tensors[i], error));
    return IMUX_OK;
}

static imux_status run_onnx(size_t turn, const imux_tensor **tensors, imux_error *error)
{
    struct call *call = &calls[turn];
    *tensors = call->output_tensors;
    /* The runtime refuses the previous outputs if this run's have other shapes. */
    if (reuses_outputs && call->outputs.values[0]) {
        reuses_outputs = run_session(call, NULL) == IMUX_OK;
        if (reuses_outputs)
            return IMUX_OK;
    }
    return run_with_new_outputs(call, error);
}

const struct runtime onnx_runtime = {load_onnx, bind_onnx, run_onnx};
