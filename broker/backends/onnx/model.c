#include "broker/backends/onnx/model.h"

#include <stdlib.h>

#include "broker/backends/built_in.h"
#include "broker/backends/onnx/environment.h"
#include "broker/backends/onnx/gpu.h"
#include "broker/backends/onnx/graph_file.h"
#include "broker/backends/onnx/prepared.h"
#include "broker/backends/onnx/session.h"
#include "broker/cache/folders.h"
#include "broker/resources/heap.h"
#include "shared/util/log.h"
#include "shared/util/proc.h"
#include "shared/util/util.h"

/* What a second session may duplicate: this much, or this share of the weights that the two map. */
#define UNSHARED_BYTES (16 * MIB)
enum { UNSHARED_SHARE = 8 };

static imux_status refuse_host_only(const char *name, imux_error *error)
{
    return error_set(error, IMUX_UNSUPPORTED, "'%s' holds strings, maps or sequences, which the GPU has not",
                     name);
}

static imux_status check_types(const struct onnx_signature *signature, imux_error *error)
{
    for (size_t i = 0; i < signature->input_count; i++)
        if (signature->inputs[i].dtype == IMUX_STRING || signature->input_forms[i] != ONNX_TENSOR)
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
    TRY(onnx_metadata_read(&model->metadata, session, error));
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

static size_t size_of_file(const char *folder, const char *name)
{
    char path[PATH_MAX];
    struct stat file;
    return folders_join(path, folder, name, NULL) == IMUX_OK && stat(path, &file) == 0 ? (size_t)file.st_size
                                                                                       : 0;
}

static size_t count_mapped_bytes(const struct cache_entry *prepared)
{
    char name[PATH_MAX];
    if (size_of_file(prepared->folder, PREPARED_WEIGHTS) == 0 ||
        folders_join(name, prepared->key.text, PREPARED_WEIGHTS, NULL) != IMUX_OK)
        return 0;
    return proc_mapped_bytes(PROC_SELF, name);
}

/* A session's number of threads is fixed, so it takes a second one to run on each core. */
static imux_status open_prepared_sessions(struct onnx_model *model, imux_error *error)
{
    TRY(onnx_prepared_open(&model->prepared, &model->options, error));
    size_t held = heap_held_by_thread(), mapped = count_mapped_bytes(&model->prepared);
    TRY(onnx_prepared_open_session(&model->prepared, &model->options, &model->session, error));
    /* Another model may map the same file, and may have been evicted meanwhile. */
    size_t now_mapped = count_mapped_bytes(&model->prepared);
    model->mapped_bytes = now_mapped > mapped ? now_mapped - mapped : now_mapped;
    size_t unshared = heap_held_by_thread() - held + size_of_file(model->prepared.folder, PREPARED_MODEL);
    uint32_t threads = (uint32_t)onnx_session_threads(&model->target, &model->options);
    if (model->options.threads || threads == 1 || model->options.config->cpu_instances < threads ||
        unshared > MAX(UNSHARED_BYTES, model->mapped_bytes / UNSHARED_SHARE))
        return IMUX_OK;
    struct onnx_options single = model->options;
    single.threads = 1;
    return onnx_prepared_open_session(&model->prepared, &single, &model->single_thread_session, error);
}

/* Whatever keeps a model from being prepared, the runtime may still be able to run it. */
static imux_status open_sessions(struct onnx_model *model, imux_error *error)
{
    imux_error why = {IMUX_OK};
    if (onnx_prepared_is_possible(&model->options) && open_prepared_sessions(model, &why) == IMUX_OK)
        return IMUX_OK;
    if (why.status == IMUX_OUT_OF_MEMORY && model->session)
        return IMUX_OK;
    ort->ReleaseSession(model->session);
    model->session = NULL;
    if (why.status == IMUX_INVALID_ARGUMENT)
        cache_discard(&model->prepared);
    cache_close(&model->prepared);
    TRY(onnx_session_open(&model->target, &model->options, NULL, &model->session, error));
    const struct built_in_config *config = built_in_config_of(model->options.config);
    model->mapped_bytes = config->is_copy ? proc_mapped_bytes(PROC_SELF, config->identity) : 0;
    if (why.status != IMUX_OK)
        log_line("model '%s' is served without being prepared: %s", config->config.name, why.message);
    return IMUX_OK;
}

static imux_status load_on_cpu(struct onnx_model *model, imux_error *error)
{
    model->target = (struct onnx_target){.provider = PROVIDER_CPU};
    TRY(open_sessions(model, error));
    TRY(ort_check(ort->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &model->memory),
                  IMUX_OUT_OF_MEMORY, error));
    TRY(onnx_metadata_read(&model->metadata, model->session, error));
    return onnx_signature_read(&model->signature, model->session, error);
}

static imux_status fill(struct onnx_model *model, const imux_model_config *config, imux_error *error)
{
    TRY(onnx_options_read(&model->options, config, error));
    if (!config->cuda_function || model->options.named_provider)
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
    TRY(onnx_environment_open(error));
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
    placement->provider = model->options.named_provider ?: onnx_provider_name(model->target.provider);
}

size_t onnx_model_list_metadata(void *loaded, const imux_option **pairs)
{
    const struct onnx_model *model = loaded;
    *pairs = model->metadata.pairs;
    return model->metadata.count;
}

size_t onnx_model_mapped_bytes(const struct onnx_model *model)
{
    return model->mapped_bytes;
}

bool onnx_model_has_sequence(const struct onnx_model *model)
{
    const struct onnx_signature *signature = &model->signature;
    bool is_found = false;
    for (size_t i = 0; i < signature->input_count; i++)
        is_found |= signature->input_forms[i] == ONNX_SEQUENCE_ELEMENTS;
    for (size_t i = 0; i < signature->output_count; i++)
        is_found |= signature->rules[i].form == ONNX_SEQUENCE_ELEMENTS;
    return is_found;
}

struct onnx_graph *onnx_model_read_graph(const struct onnx_model *model, const struct stat *file,
                                         struct refusal *refusal)
{
    char path[PATH_MAX];
    const struct built_in_config *config = built_in_config_of(model->options.config);
    if (model->prepared.folder && folders_join(path, model->prepared.folder, PREPARED_GRAPH, NULL) == IMUX_OK)
        return onnx_graph_file_read(path, NULL, refusal);
    return onnx_graph_file_read(config->config.path, config->is_copy ? NULL : file, refusal);
}

void onnx_model_unload(void *loaded)
{
    struct onnx_model *model = loaded;
    onnx_signature_destroy(&model->signature);
    ort->ReleaseMemoryInfo(model->memory);
    ort->ReleaseSession(model->single_thread_session);
    ort->ReleaseSession(model->session);
    onnx_metadata_destroy(&model->metadata);
    cache_close(&model->prepared);
    free(model);
}
