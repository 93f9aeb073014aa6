#include "broker/backends/onnx/session.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "broker/backends/onnx/denormals.h"
#include "broker/backends/onnx/gpu.h"
#include "broker/backends/onnx/load_error.h"
#include "shared/util/cpus.h"

enum { FIRST_RELEASE_WITH_ASSIGNMENTS = 24 };

/* The runtime's own default ignores the affinity mask, and pins its threads. */
int onnx_session_threads(const struct onnx_target *target, const struct onnx_options *options)
{
    if (options->threads)
        return (int)options->threads;
    return target->provider == PROVIDER_CPU ? cpu_count() : 1;
}

/* A relative path starts in the model's folder, as those of external weights do. */
static imux_status add_library(OrtSessionOptions *settings, const char *model, const char *name, int length,
                               imux_error *error)
{
    char path[PATH_MAX];
    int folder_length = name[0] == '/' ? 0 : (int)(basename(model) - model);
    /* Without a slash, dlopen would search the system's folders. */
    const char *start = name[0] == '/' || folder_length ? "" : "./";
    if (snprintf(path, sizeof path, "%s%.*s%.*s", start, folder_length, model, length, name) >= PATH_MAX)
        return error_set(error, IMUX_INVALID_ARGUMENT, "a path is longer than %d bytes", PATH_MAX - 1);
    return ort_check(ort->RegisterCustomOpsLibrary_V2(settings, path), IMUX_INVALID_ARGUMENT, error);
}

static imux_status add_custom_operators(OrtSessionOptions *settings, const struct onnx_options *options,
                                        imux_error *error)
{
    for (const char *name = options->custom_operators; name && *(name += strspn(name, ":"));) {
        int length = (int)strcspn(name, ":");
        TRY(error_within(add_library(settings, options->config->path, name, length, error), error,
                         "option '%s'", "custom_operators"));
        name += length;
    }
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
    TRY_ORT(ort->SetSessionGraphOptimizationLevel(settings, levels[options->optimization]));
    TRY_ORT(ort->SetIntraOpNumThreads(settings, onnx_session_threads(target, options)));
    /* Otherwise the session's threads spin for 30 ms after a run, on the cores that clients need. */
    TRY_ORT(ort->AddSessionConfigEntry(settings, "session.force_spinning_stop", "1"));
    imux_option option;
    for (size_t position = 0; onnx_options_next(options, ONNX_SESSION_PREFIX, &position, &option);)
        TRY(ort_check(ort->AddSessionConfigEntry(settings, option.key, option.value), IMUX_INVALID_ARGUMENT,
                      error));
    return add_custom_operators(settings, options, error);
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
    const char *path = options->config->path;
    OrtSessionOptions *settings;
    TRY(ort_check(ort->CreateSessionOptions(&settings), IMUX_OUT_OF_MEMORY, error));
    imux_status status = configure(settings, target, options, error);
    if (status == IMUX_OK && target->provider == PROVIDER_CPU)
        status =
            onnx_load_error_check(ort->CreateSession(ort_environment, path, settings, session), path, error);
    else if (status == IMUX_OK)
        status = create_on_gpu(settings, target, options, stream, session, error);
    ort->ReleaseSessionOptions(settings);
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
