#include "broker/backends/aoti/model.h"

#include <stdlib.h>

#include "shared/gpu/cuda_driver.h"
#include "shared/util/error.h"
#include "shared/util/util.h"

#define CONTAINER(function) "AOTInductorModelContainer" function

static const char *const function_names[] = {
    CONTAINER("CreateWithDevice"),
    CONTAINER("Delete"),
    CONTAINER("GetNumInputs"),
    CONTAINER("GetNumOutputs"),
    CONTAINER("Run"),
    CONTAINER("GetNumConstants"),
    CONTAINER("GetConstantName"),
    CONTAINER("GetConstantOriginalFQN"),
    CONTAINER("GetConstantType"),
    CONTAINER("UpdateUserManagedConstantBufferPairs"),
};
_Static_assert(sizeof function_names == sizeof(struct aoti_functions), "each function has a name");

static imux_status choose_device(struct aoti_model *model, const imux_model_config *config, imux_error *error)
{
    model->device = (struct torch_device){model->signature.memory, -1};
    if (model->device.memory == IMUX_HOST)
        return IMUX_OK;
    if (!config->cuda_function)
        return error_set(error, IMUX_UNSUPPORTED,
                         "the package is compiled for CUDA, but the model has no GPU to run on; use --device "
                         "cuda, or export the module from the CPU");
    PFN_cuCtxGetDevice_v2000 get_device = (PFN_cuCtxGetDevice_v2000)cuda_function("cuCtxGetDevice", 2000);
    return cuda_check(get_device(&model->device.index), "find the GPU's ordinal", error);
}

/* A wrong count would end the process. */
static imux_status check_counts(const struct aoti_model *model, imux_error *error)
{
    size_t inputs, outputs;
    TRY(torch_check(model->call.input_count(model->container, &inputs) ||
                        model->call.output_count(model->container, &outputs),
                    "count the tensors", error));
    if (inputs != model->signature.inputs.count || outputs != model->signature.outputs.count)
        return error_set(error, IMUX_INVALID_ARGUMENT,
                         "the compiled model has %zu inputs and %zu outputs, but its description %zu and %zu",
                         inputs, outputs, model->signature.inputs.count, model->signature.outputs.count);
    return IMUX_OK;
}

imux_status aoti_model_start(struct aoti_model *model, uint32_t instances, imux_error *error)
{
    /* With no ordinal it takes the current context's GPU. */
    const char *device = model->device.memory == IMUX_DEVICE ? "cuda" : "cpu";
    TRY(torch_check(model->call.create(&model->container, instances, device, NULL), "load the weights",
                    error));
    TRY(aoti_model_settle(model, error));
    return check_counts(model, error);
}

static imux_status fill(struct aoti_model *model, const imux_model_config *config, imux_error *error)
{
    TRY(aoti_package_open(&model->package, config->path, error));
    if (config->option_count > 0)
        return error_set(error, IMUX_INVALID_ARGUMENT, "unknown option '%s'; a PyTorch package takes none",
                         config->options[0].key);
    TRY(aoti_signature_read(&model->signature, model->package.description, error));
    TRY(choose_device(model, config, error));
    TRY(torch_load(model->signature.torch_version, model->device.memory, error));
    if (!(model->updated = calloc(model->signature.weights.count + 1, sizeof(torch_tensor *))))
        return error_from_errno(error, "cannot allocate a model");
    void *library;
    TRY(aoti_package_link(&model->package, &library, error));
    return torch_find_functions(library, function_names, COUNT_OF(function_names), &model->call, error);
}

imux_status aoti_model_load(const imux_model_config *config, void **loaded, imux_error *error)
{
    struct aoti_model *model = calloc(1, sizeof *model);
    if (!model)
        return error_from_errno(error, "cannot allocate a model");
    imux_status status = fill(model, config, error);
    if (status == IMUX_OK)
        *loaded = model;
    else
        aoti_model_unload(model);
    return status;
}

void aoti_model_describe(void *loaded, imux_signature *signature)
{
    const struct aoti_signature *own = &((struct aoti_model *)loaded)->signature;
    *signature = (imux_signature){own->inputs.specs, own->inputs.count, own->outputs.specs,
                                  own->outputs.count, own->memory};
}

void aoti_model_unload(void *loaded)
{
    struct aoti_model *model = loaded;
    if (model->container)
        model->call.destroy(model->container);
    if (model->updated)
        torch_delete(model->updated, model->signature.weights.count);
    free(model->updated);
    aoti_signature_destroy(&model->signature);
    aoti_package_close(&model->package);
    free(model);
}

imux_status aoti_model_settle(const struct aoti_model *model, imux_error *error)
{
    if (model->device.memory == IMUX_HOST)
        return IMUX_OK;
    return cuda_check(cuda.stream_synchronize(CU_STREAM_LEGACY), "copy the weights", error);
}
