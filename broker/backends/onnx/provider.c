#include "broker/backends/onnx/provider.h"

#include <stdio.h>
#include <string.h>

#include "broker/backends/onnx/engine_cache.h"
#include "shared/util/text.h"

#define STREAM_KEY "user_compute_stream"
#define CACHE_KEY "trt_engine_cache_path"

#define PROVIDER_SUFFIX "ExecutionProvider"

enum { PROVIDER_NAME_SIZE = 128, FIRST_RELEASE_WITH_FULL_NAMES = 22 };

/* A mapping in the config file has no more keys than this. */
enum { MAX_OPTIONS = IMUX_MAX_TENSORS };

enum { MAX_DEFAULTS = 4, NUMBER_SIZE = sizeof "18446744073709551615" };

/* An update resets the keys that it does not name, so they are collected for one call. */
struct entries {
    const char *keys[MAX_OPTIONS + MAX_DEFAULTS], *values[MAX_OPTIONS + MAX_DEFAULTS];
    size_t count, given; /* the user's come first */
    char ordinal[NUMBER_SIZE];
};

static bool has(const struct entries *entries, const char *key)
{
    for (size_t i = 0; i < entries->count; i++)
        if (strcmp(entries->keys[i], key) == 0)
            return true;
    return false;
}

static void add_unless_present(struct entries *entries, const char *key, const char *value)
{
    if (has(entries, key))
        return;
    entries->keys[entries->count] = key;
    entries->values[entries->count++] = value;
}

static void collect(struct entries *entries, const struct onnx_target *target,
                    const struct onnx_options *options, const char *prefix)
{
    imux_option option;
    entries->count = 0;
    for (size_t position = 0; onnx_options_next(options, prefix, &position, &option);)
        add_unless_present(entries, option.key, option.value);
    entries->given = entries->count;
    snprintf(entries->ordinal, sizeof entries->ordinal, "%d", target->ordinal);
    add_unless_present(entries, "device_id", entries->ordinal);
}

/* Ours go first by themselves, which tells a provider that does not work from a bad option. */
#define TRY_UPDATE(update, settings, entries)                                                                \
    do {                                                                                                     \
        size_t given = (entries)->given;                                                                     \
        TRY(ort_check(                                                                                       \
            update(settings, (entries)->keys + given, (entries)->values + given, (entries)->count - given),  \
            IMUX_UNSUPPORTED, error));                                                                       \
        TRY(ort_check(update(settings, (entries)->keys, (entries)->values, (entries)->count),                \
                      IMUX_INVALID_ARGUMENT, error));                                                        \
    } while (0)

static imux_status configure_cuda(OrtCUDAProviderOptionsV2 *settings, const struct onnx_target *target,
                                  const struct onnx_options *options, void *stream, imux_error *error)
{
    struct entries entries;
    char limit[NUMBER_SIZE];
    collect(&entries, target, options, ONNX_CUDA_PREFIX);
    snprintf(limit, sizeof limit, "%zu", target->memory_limit);
    add_unless_present(&entries, "gpu_mem_limit", limit);
    /* An exhaustive search would stall the first batch of every size. */
    add_unless_present(&entries, "cudnn_conv_algo_search", "HEURISTIC");
    TRY_UPDATE(ort->UpdateCUDAProviderOptions, settings, &entries);
    return stream ? ort_check(ort->UpdateCUDAProviderOptionsWithValue(settings, STREAM_KEY, stream),
                              IMUX_UNSUPPORTED, error)
                  : IMUX_OK;
}

static imux_status append_cuda(OrtSessionOptions *session, const struct onnx_target *target,
                               const struct onnx_options *options, void *stream, imux_error *error)
{
    OrtCUDAProviderOptionsV2 *settings;
    TRY(ort_check(ort->CreateCUDAProviderOptions(&settings), IMUX_UNSUPPORTED, error));
    imux_status status = configure_cuda(settings, target, options, stream, error);
    if (status == IMUX_OK)
        status = ort_check(ort->SessionOptionsAppendExecutionProvider_CUDA_V2(session, settings),
                           IMUX_UNSUPPORTED, error);
    ort->ReleaseCUDAProviderOptions(settings);
    return status;
}

static imux_status configure_tensorrt(OrtTensorRTProviderOptionsV2 *settings,
                                      const struct onnx_target *target, const struct onnx_options *options,
                                      void *stream, imux_error *error)
{
    struct entries entries;
    char cache[PATH_MAX];
    collect(&entries, target, options, ONNX_TENSORRT_PREFIX);
    if (!has(&entries, CACHE_KEY)) {
        TRY(onnx_engine_cache_make(built_in_config_of(options->config), cache, error));
        add_unless_present(&entries, CACHE_KEY, cache);
    }
    add_unless_present(&entries, "trt_engine_cache_enable", "1");
    add_unless_present(&entries, "trt_timing_cache_enable", "1");
    TRY_UPDATE(ort->UpdateTensorRTProviderOptions, settings, &entries);
    return stream ? ort_check(ort->UpdateTensorRTProviderOptionsWithValue(settings, STREAM_KEY, stream),
                              IMUX_UNSUPPORTED, error)
                  : IMUX_OK;
}

static imux_status append_tensorrt(OrtSessionOptions *session, const struct onnx_target *target,
                                   const struct onnx_options *options, void *stream, imux_error *error)
{
    OrtTensorRTProviderOptionsV2 *settings;
    TRY(ort_check(ort->CreateTensorRTProviderOptions(&settings), IMUX_UNSUPPORTED, error));
    imux_status status = configure_tensorrt(settings, target, options, stream, error);
    if (status == IMUX_OK)
        status = ort_check(ort->SessionOptionsAppendExecutionProvider_TensorRT_V2(session, settings),
                           IMUX_UNSUPPORTED, error);
    ort->ReleaseTensorRTProviderOptions(settings);
    return status;
}

static imux_status find_available(const char *given, char name[PROVIDER_NAME_SIZE], imux_error *error)
{
    char **names, known[IMUX_MAX_MESSAGE] = "";
    int count;
    TRY_ORT(ort->GetAvailableProviders(&names, &count));
    name[0] = '\0';
    for (int i = 0; i < count; i++) {
        int length = (int)(strlen(names[i]) - strlen(PROVIDER_SUFFIX));
        text_append(known, sizeof known, "%s%.*s", i ? ", " : "", length, names[i]);
        if (strcasecmp(given, names[i]) == 0 || (strncasecmp(given, names[i], length) == 0 && !given[length]))
            snprintf(name, PROVIDER_NAME_SIZE, "%s", names[i]);
    }
    TRY_ORT(ort->ReleaseAvailableProviders(names, count));
    if (!name[0])
        return error_set(error, IMUX_INVALID_ARGUMENT,
                         "option 'provider': ONNX Runtime %s has no '%.60s', expected cuda, tensorrt, %s; "
                         "see --onnxruntime",
                         ort_version, given, known);
    return IMUX_OK;
}

imux_status onnx_provider_append_named(OrtSessionOptions *session, const struct onnx_options *options,
                                       imux_error *error)
{
    char name[PROVIDER_NAME_SIZE];
    struct entries entries = {.count = 0};
    imux_option option;
    TRY(find_available(options->named_provider, name, error));
    if (strcmp(name, "CPU" PROVIDER_SUFFIX) == 0)
        return IMUX_OK;
    if (ort_release < FIRST_RELEASE_WITH_FULL_NAMES)
        name[strlen(name) - strlen(PROVIDER_SUFFIX)] = '\0';
    for (size_t position = 0; onnx_options_next(options, ONNX_PROVIDER_PREFIX, &position, &option);)
        add_unless_present(&entries, option.key, option.value);
    OrtStatus *result = ort->SessionOptionsAppendExecutionProvider(session, name, entries.keys,
                                                                   entries.values, entries.count);
    return error_within(ort_check(result, IMUX_INVALID_ARGUMENT, error), error, "provider '%s'",
                        options->named_provider);
}

/* What TensorRT cannot run goes to the next provider. */
imux_status onnx_provider_append(OrtSessionOptions *session, const struct onnx_target *target,
                                 const struct onnx_options *options, void *stream, imux_error *error)
{
    enum onnx_provider failed = PROVIDER_TENSORRT;
    imux_status status = target->provider == PROVIDER_TENSORRT
                             ? append_tensorrt(session, target, options, stream, error)
                             : IMUX_OK;
    if (status == IMUX_OK) {
        failed = PROVIDER_CUDA;
        status = append_cuda(session, target, options, stream, error);
    }
    if (status == IMUX_UNSUPPORTED)
        error_add_context(error, "ONNX Runtime %s has no working %s provider (see docs/gpu.md)", ort_version,
                          onnx_provider_name(failed));
    else if (status == IMUX_INVALID_ARGUMENT)
        error_add_context(error, "the %s provider refuses an option", onnx_provider_name(failed));
    return status;
}
