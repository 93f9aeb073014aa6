#include "broker/backends/onnx/session.h"

#include <string.h>

#include "broker/backends/built_in.h"
#include "broker/backends/onnx/denormals.h"
#include "broker/backends/onnx/environment.h"
#include "broker/backends/onnx/files.h"
#include "broker/backends/onnx/gpu.h"
#include "broker/backends/onnx/load_error.h"
#include "broker/backends/onnx/weight_files.h"
#include "shared/util/cpus.h"
#include "shared/util/plugin_loader.h"

enum { FIRST_RELEASE_WITH_ASSIGNMENTS = 24 };

/* The runtime's own default ignores the affinity mask, and pins its threads. */
int onnx_session_threads(const struct onnx_target *target, const struct onnx_options *options)
{
    if (options->threads)
        return (int)options->threads;
    return target->provider == PROVIDER_CPU ? cpu_count() : 1;
}

struct setup {
    OrtSessionOptions *settings;
    const struct built_in_config *model;
};

static imux_status add_library(void *context, const char *source, const char *name, imux_error *error)
{
    const struct setup *setup = context;
    char copy[PATH_MAX];
    TRY(onnx_files_resolve(copy, setup->model->config.path, name, error));
    const char *path = setup->model->is_copy && plugin_can_load_copy(copy) ? copy : source;
    imux_status status =
        ort_check(ort->RegisterCustomOpsLibrary_V2(setup->settings, path), IMUX_INVALID_ARGUMENT, error);
    return error_within(status, error, "'%s'", source);
}

static imux_status choose_threads(OrtSessionOptions *settings, const struct onnx_target *target,
                                  const struct onnx_options *options, imux_error *error)
{
    int threads = onnx_session_threads(target, options);
    if (threads > 1 && !options->threads && !options->configures_threads && onnx_environment_has_pool())
        return ort_check(ort->DisablePerSessionThreads(settings), IMUX_EXECUTION_FAILED, error);
    TRY_ORT(ort->SetIntraOpNumThreads(settings, threads));
    /* Otherwise the session's threads spin for 30 ms after a run, on the cores that clients need. */
    TRY_ORT(ort->AddSessionConfigEntry(settings, "session.force_spinning_stop", "1"));
    return IMUX_OK;
}

static imux_status configure(OrtSessionOptions *settings, const struct onnx_target *target,
                             const struct onnx_options *options, imux_error *error)
{
    static const GraphOptimizationLevel levels[] = {
        [OPTIMIZATION_ALL] = ORT_ENABLE_ALL,
        [OPTIMIZATION_EXTENDED] = ORT_ENABLE_EXTENDED,
        [OPTIMIZATION_BASIC] = ORT_ENABLE_BASIC,
        [OPTIMIZATION_NONE] = ORT_DISABLE_ALL,
    };
    struct setup setup = {settings, built_in_config_of(options->config)};
    TRY_ORT(ort->SetSessionGraphOptimizationLevel(settings, levels[options->optimization]));
    TRY(choose_threads(settings, target, options, error));
    TRY_ORT(ort->AddSessionConfigEntry(settings, "session.use_env_allocators", "1"));
    /* The runtime would keep a plan for every shape of input that it has ever seen. */
    if (target->provider == PROVIDER_CPU)
        TRY_ORT(ort->DisableMemPattern(settings));
    imux_option option;
    for (size_t position = 0; onnx_options_next(options, ONNX_SESSION_PREFIX, &position, &option);)
        TRY(ort_check(ort->AddSessionConfigEntry(settings, option.key, option.value), IMUX_INVALID_ARGUMENT,
                      error));
    if (options->named_provider)
        TRY(onnx_provider_append_named(settings, options, error));
    return error_within(onnx_files_visit_libraries(options->custom_operators, setup.model->source,
                                                   add_library, &setup, error),
                        error, "option '%s'", "custom_operators");
}

imux_status onnx_session_configure(const struct onnx_target *target, const struct onnx_options *options,
                                   OrtSessionOptions **settings, imux_error *error)
{
    *settings = NULL;
    TRY(ort_check(ort->CreateSessionOptions(settings), IMUX_OUT_OF_MEMORY, error));
    return configure(*settings, target, options, error);
}

imux_status onnx_session_create(const OrtSessionOptions *settings, const struct onnx_options *options,
                                const char *path, OrtSession **session, imux_error *error)
{
    onnx_environment_enter();
    OrtStatus *result = ort->CreateSession(ort_environment, path, settings, session);
    denormals_flush(false);
    return onnx_environment_leave(
        onnx_load_error_check(result, path, built_in_config_of(options->config)->source, error), error);
}

static imux_status create_on_gpu(OrtSessionOptions *settings, const struct onnx_target *target,
                                 const struct onnx_options *options, void *stream, OrtSession **session,
                                 imux_error *error)
{
    TRY_ORT(ort->AddSessionConfigEntry(settings, "session.record_ep_graph_assignment_info", "1"));
    TRY(onnx_provider_append(settings, target, options, stream, error));
    OrtStatus *result = ort->CreateSession(ort_environment, options->config->path, settings, session);
    imux_status status = onnx_gpu_check(result, IMUX_UNSUPPORTED, target, stream, error);
    if (status == IMUX_UNSUPPORTED)
        error_add_context(error, "the %s provider of ONNX Runtime %s cannot load it",
                          onnx_provider_name(target->provider), ort_version);
    return status;
}

imux_status onnx_session_open(const struct onnx_target *target, const struct onnx_options *options,
                              void *stream, OrtSession **session, imux_error *error)
{
    OrtSessionOptions *settings;
    struct onnx_weight_files weights = {.count = 0};
    const struct built_in_config *model = built_in_config_of(options->config);
    imux_status status = onnx_session_configure(target, options, &settings, error);
    if (status == IMUX_OK && !model->is_copy)
        status = onnx_weight_files_lend(&weights, model->source, settings, error);
    if (status == IMUX_OK && target->provider == PROVIDER_CPU)
        status = onnx_session_create(settings, options, options->config->path, session, error);
    else if (status == IMUX_OK)
        status = create_on_gpu(settings, target, options, stream, session, error);
    ort->ReleaseSessionOptions(settings);
    onnx_weight_files_release(&weights);
    denormals_flush(false);
    return status;
}

imux_status onnx_session_count_nodes(const OrtSession *session, imux_placement *placement, imux_error *error)
{
    const OrtEpAssignedSubgraph *const *parts;
    size_t part_count = 0;
    if (ort_release >= FIRST_RELEASE_WITH_ASSIGNMENTS)
        TRY_ORT(ort->Session_GetEpGraphAssignmentInfo(session, &parts, &part_count));
    for (size_t i = 0; i < part_count; i++) {
        const char *provider;
        const OrtEpAssignedNode *const *nodes;
        size_t count;
        TRY_ORT(ort->EpAssignedSubgraph_GetEpName(parts[i], &provider));
        TRY_ORT(ort->EpAssignedSubgraph_GetNodes(parts[i], &nodes, &count));
        placement->nodes += count;
        if (strcmp(provider, "CPUExecutionProvider") == 0)
            placement->cpu_nodes += count;
    }
    return IMUX_OK;
}

imux_status onnx_session_run_options(const struct onnx_target *target, const struct onnx_options *options,
                                     OrtRunOptions **run, imux_error *error)
{
    TRY(ort_check(ort->CreateRunOptions(run), IMUX_OUT_OF_MEMORY, error));
    /* The broker waits for the stream itself, after it has queued the copies of the outputs. */
    if (target->provider != PROVIDER_CPU)
        TRY_ORT(ort->AddRunConfigEntry(*run, "disable_synchronize_execution_providers", "1"));
    imux_option option;
    for (size_t position = 0; onnx_options_next(options, ONNX_RUN_PREFIX, &position, &option);)
        TRY(ort_check(ort->AddRunConfigEntry(*run, option.key, option.value), IMUX_INVALID_ARGUMENT, error));
    return IMUX_OK;
}
