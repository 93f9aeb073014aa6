#include "broker/executor/loaded_model.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "broker/backends/aoti/backend.h"
#include "broker/backends/onnx/backend.h"
#include "broker/backends/onnx/model.h"
#include "broker/executor/batch_decision.h"
#include "broker/executor/model_record.h"
#include "broker/executor/model_resources.h"

#include "broker/backends/python/backend.h"
#include "broker/executor/signature.h"
#include "broker/executor/warm_up.h"
#include "broker/executor/weights.h"
#include "shared/util/cpus.h"
#include "shared/util/error.h"
#include "shared/util/plugin_loader.h"

static const imux_backend *const built_in_backends[] = {
    [BACKEND_ONNX] = &onnx_backend, [BACKEND_AOTI] = &aoti_backend, [BACKEND_PYTHON] = &python_backend};

/* Opening a pipe would block the loader. A plugin's model may be a folder, or a device. */
imux_status loaded_model_check_file(const struct model_config *config, struct stat *file, imux_error *error)
{
    if (access(config->path, R_OK) != 0 || stat(config->path, file) != 0)
        return error_from_errno(error, "cannot read '%s'", config->path);
    if (S_ISFIFO(file->st_mode) || (!config->plugin && !S_ISREG(file->st_mode)))
        return error_set(error, IMUX_INVALID_ARGUMENT, "'%s' is %s, expected a model file", config->path,
                         S_ISDIR(file->st_mode) ? "a folder" : "no regular file");
    return IMUX_OK;
}

static imux_status describe(struct loaded_model *model, imux_error *error)
{
    model->backend.describe(model->loaded, &model->signature);
    if (model->backend.locate)
        model->backend.locate(model->loaded, &model->placement);
    if (model->backend.list_metadata)
        model->metadata_count = model->backend.list_metadata(model->loaded, &model->metadata);
    TRY(signature_validate(&model->signature, error));
    return model_record_make(model, error);
}

static imux_status load(struct loaded_model *model, const struct model_copy *copy, imux_error *error)
{
    const struct model_config *config = model->config;
    bool is_copied = model_copy_has_content(copy, config);
    model->content_path = is_copied ? copy->path : config->path;

    if (config->backend == BACKEND_PLUGIN)
        TRY(plugin_open(copy->path ?: config->plugin, &model->library, &model->backend, error));

    bool may_use_gpu = model->device->context && config->device != DEVICE_CPU;
    model->backend_config = (struct built_in_config){
        .config = {sizeof(imux_model_config), config->name,
                   config->plugin ? config->path : model->content_path, config->options, config->option_count,
                   may_use_gpu ? cuda_function : NULL, config->instances},
        .source = config->path,
        .identity = copy->identity.text,
        .is_copy = is_copied,
        .settings = config};
    error_clear(error);
    TRY(error_adopt(error, model->backend.load(&model->backend_config.config, &model->loaded, error)));
    model->is_loaded = true;
    TRY(describe(model, error));
    if (config->backend == BACKEND_ONNX)
        model->mapped_bytes = onnx_model_mapped_bytes(model->loaded);
    else if (config->backend == BACKEND_PYTHON)
        model->mapped_bytes = python_model_memory(model->loaded);
    else if (model->signature.memory == IMUX_HOST)

        model->mapped_bytes = copy->size;
    model->declared_instances =
        model->signature.memory == IMUX_DEVICE ? config->gpu_instances : config->instances;
    int threads = model->backend.thread_count ? model->backend.thread_count(model->loaded) : 1;
    model->is_parallel = model->signature.memory == IMUX_DEVICE || 2 * threads > cpu_count();
    model->can_use_one_thread = model->backend.can_narrow && model->declared_instances >= (uint32_t)threads &&
                                model->backend.can_narrow(model->loaded);
    return IMUX_OK;
}

static imux_status check_placement(const struct loaded_model *model, const struct backend_memory *memory,
                                   imux_error *error)
{
    bool on_device = model->signature.memory == IMUX_DEVICE;
    const char *why = model->placement.why_cpu;
    if (model->config->device == DEVICE_CUDA && !model->device->context)
        return error_set(error, IMUX_UNSUPPORTED, "its device is cuda, but the broker has no GPU: %s",
                         model->device->absence.message);
    if (model->config->device == DEVICE_CUDA && !on_device)
        return error_set(error, IMUX_UNSUPPORTED,
                         "its device is cuda, but back end %s runs it on the CPU; use --device auto, or give "
                         "the model 'device: cpu' in a config file%s%s",
                         model->backend.name, why ? ". The reason: " : "", why ? why : "");
    if (memory->count > IMUX_MAX_DECLARATIONS)
        return error_set(error, IMUX_INVALID_ARGUMENT, "its back end makes more than %d declarations",
                         IMUX_MAX_DECLARATIONS);
    for (size_t i = 0; i < memory->count; i++)
        on_device |= memory->declarations[i].memory == IMUX_DEVICE;
    if (on_device && !model->backend_config.config.cuda_function)
        return error_set(error, IMUX_UNSUPPORTED, "back end %s needs device memory, but it has no GPU",
                         model->backend.name);
    return IMUX_OK;
}

static imux_status add_instance(struct loaded_model *model, const struct backend_memory *memory,
                                imux_error *error)
{
    uint32_t index = model->instance_count;
    void *block;
    void *pointers[IMUX_MAX_DECLARATIONS];
    TRY(manager_container_allocate(model->manager, OWNER_INSTANCES + index, instance_size(&model->signature),
                                   &block, error));
    struct instance *instance = instance_init(block, model);
    TRY(model_resources_assign(model, memory, index, instance, pointers, error));
    if (model->backend.create_instance) {
        imux_instance_config config = {sizeof config, index, pointers, instance->staging.stream,
                                       model->declared_instances};
        void *loaded = instance->state;
        error_clear(error);
        TRY(error_adopt(error, model->backend.create_instance(loaded, &config, &instance->state, error)));
    }
    model->instances[model->instance_count++] = instance;
    /* What it queued, such as shared weights, must be there before any other instance's stream runs. */
    instance->staging.is_busy = instance->staging.stream;
    return staging_settle(&instance->staging, error);
}

static imux_status run_warm_up(void *warm_up, imux_error *error)
{
    return warm_up_run(warm_up, error);
}

static imux_status prepare(struct loaded_model *model, const struct model_copy *copy, struct warm_up *warm_up,
                           imux_error *error)
{
    struct backend_memory memory = {.count = 0};

    void *table;
    struct stat file = {.st_size = (off_t)copy->size};
    if (!model_copy_has_content(copy, model->config))
        TRY(loaded_model_check_file(model->config, &file, error));
    TRY(load(model, copy, error));
    if (model->backend.declare)
        memory.count = model->backend.declare(model->loaded, memory.declarations);
    TRY(check_placement(model, &memory, error));
    TRY(warm_up_plan(warm_up, model, error));
    TRY(manager_create(&system_allocator_ops, model->latch, &model->manager, error));
    TRY(model_resources_prepare(model, &memory, warm_up->zeros, error));
    TRY(manager_container_allocate(model->manager, OWNER_MODEL,
                                   model->declared_instances * sizeof(struct instance *), &table, error));
    model->instances = table;
    TRY(manager_container_allocate(model->manager, OWNER_MODEL, batch_decision_size(&model->signature),
                                   &table, error));
    TRY(batch_decision_make(model, table, &file, error));
    while (model->instance_count < model->declared_instances)
        TRY(add_instance(model, &memory, error));
    TRY(warm_up_borrow(warm_up, error));
    return manager_activate(model->manager, run_warm_up, warm_up, error);
}

void loaded_model_init(struct loaded_model *model, const struct model_config *config)
{
    model->config = config;
    model->backend = config->backend == BACKEND_PLUGIN ? (imux_backend){.name = "plugin"}
                                                       : *built_in_backends[config->backend];
    model->batching.max_rows = 1;
}

imux_status loaded_model_open(struct loaded_model *model, const struct model_copy *copy,
                              const struct device *device, struct fatal_latch *latch, imux_error *error)
{
    model->device = device;
    model->latch = latch;
    struct warm_up warm_up = {.model = model};
    imux_status status = prepare(model, copy, &warm_up, error);
    synthetic_request_destroy(&warm_up.request);
    if (status != IMUX_OK)
        model_copy_name_source(copy, model->config, error);
    return error_within(status, error, "model '%s'", model->config->name);
}

/* Borrowers go before what they borrow. */
void loaded_model_unload(struct loaded_model *model)
{
    while (model->instance_count > 0) {
        struct instance *instance = model->instances[--model->instance_count];
        staging_rewind(&instance->staging, 0);
        if (model->backend.destroy_instance)
            model->backend.destroy_instance(instance->state);
    }
    if (model->is_loaded)
        model->backend.unload(model->loaded);
    manager_destroy(model->manager);
    plugin_close(model->library);
    model->is_loaded = false;
    model->manager = NULL;
    model->library = NULL;
}

void loaded_model_close(struct loaded_model *model)
{
    loaded_model_unload(model);
    weights_close(model->weights);
    free(model->record);
}
