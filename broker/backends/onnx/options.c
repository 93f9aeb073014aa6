#include "broker/backends/onnx/options.h"

#include <string.h>

#include "shared/util/parse.h"
#include "shared/util/util.h"

enum { MAX_THREADS = 1024 };

#define OWN_STREAM "each instance runs on the stream that the broker declares"
#define OWN_DEVICE "the broker's `device` chooses the GPU"
#define REPLAY "a replayed graph would use the memory of an earlier request"

static const char *const provider_names[] = {"cpu", "cuda", "tensorrt", NULL};

static const char *const optimization_names[] = {"all", "extended", "basic", "none", NULL};

/* Of either provider. */
static const struct {
    const char *key, *reason;
} reserved[] = {
    {"device_id", OWN_DEVICE},
    {"user_compute_stream", OWN_STREAM},
    {"has_user_compute_stream", OWN_STREAM},
    {"gpu_mem_limit", "the option is gpu_memory_limit"},
    {"enable_cuda_graph", REPLAY},
    {"trt_cuda_graph_enable", REPLAY},
};

/* NULL unless the key is the prefix and more. */
static const char *without(const char *prefix, const char *key)
{
    size_t length = strlen(prefix);
    return strncmp(key, prefix, length) == 0 && key[length] ? key + length : NULL;
}

static imux_status check_provider_key(const char *key, imux_error *error)
{
    for (size_t i = 0; i < COUNT_OF(reserved); i++)
        if (strcmp(key, reserved[i].key) == 0)
            return error_set(error, IMUX_INVALID_ARGUMENT, "it cannot be set: %s", reserved[i].reason);
    return IMUX_OK;
}

static void read_provider(const char *text, struct onnx_options *options)
{
    int64_t index;
    if (parse_word(text, provider_names + PROVIDER_CUDA, &index, NULL) == IMUX_OK)
        options->provider = (enum onnx_provider)(PROVIDER_CUDA + index);
    else
        options->named_provider = text;
}

static imux_status read_optimization(const char *text, enum onnx_optimization *level, imux_error *error)
{
    int64_t index;
    TRY(parse_word(text, optimization_names, &index, error));
    *level = (enum onnx_optimization)index;
    return IMUX_OK;
}

/* The runtime compares its switches with "1", and so would take "true" for off. */
static const char *as_flag(const char *value)
{
    return strcasecmp(value, "true") == 0 ? "1" : strcasecmp(value, "false") == 0 ? "0" : value;
}

static imux_status read_option(struct onnx_options *options, const imux_option *option, imux_error *error)
{
    const char *key = option->key;
    if (strcmp(key, "threads") == 0)
        return parse_number(option->value, 1, MAX_THREADS, &options->threads, error);
    if (strcmp(key, "gpu_memory_limit") == 0)
        return parse_size(option->value, MIB, 1024 * GIB, &options->gpu_memory_limit, error);
    if (strcmp(key, "provider") == 0) {
        read_provider(option->value, options);
        return IMUX_OK;
    }
    if (strcmp(key, "optimization") == 0)
        return read_optimization(option->value, &options->optimization, error);
    if (strcmp(key, "custom_operators") == 0) {
        options->custom_operators = option->value;
        return IMUX_OK;
    }
    if (without(ONNX_CUDA_PREFIX, key) || without(ONNX_TENSORRT_PREFIX, key))
        return check_provider_key(strchr(key, '/') + 1, error);
    if (strcmp(key, ONNX_SESSION_PREFIX "session.set_denormal_as_zero") == 0)
        options->flushes_denormals = strcmp(as_flag(option->value), "1") == 0;
    options->configures_threads |= options->flushes_denormals ||
                                   without(ONNX_SESSION_PREFIX "session.intra_op", key) ||
                                   strcmp(key, ONNX_SESSION_PREFIX "session.dynamic_block_base") == 0;
    if (without(ONNX_SESSION_PREFIX, key) || without(ONNX_RUN_PREFIX, key) ||
        without(ONNX_PROVIDER_PREFIX, key))
        return IMUX_OK;
    return error_set(error, IMUX_INVALID_ARGUMENT,
                     "unknown option, expected threads, optimization, custom_operators, provider, "
                     "gpu_memory_limit, or a key of the runtime's after " ONNX_SESSION_PREFIX
                     ", " ONNX_RUN_PREFIX ", " ONNX_PROVIDER_PREFIX ", " ONNX_CUDA_PREFIX
                     " or " ONNX_TENSORRT_PREFIX);
}

imux_status onnx_options_read(struct onnx_options *options, const imux_model_config *config,
                              imux_error *error)
{
    *options = (struct onnx_options){.config = config};
    for (size_t i = 0; i < config->option_count; i++) {
        if (read_option(options, &config->options[i], error) != IMUX_OK) {
            error_add_context(error, "option '%s'", config->options[i].key);
            return IMUX_INVALID_ARGUMENT;
        }
    }
    imux_option unused;
    if (options->provider != PROVIDER_TENSORRT &&
        onnx_options_next(options, ONNX_TENSORRT_PREFIX, &(size_t){0}, &unused))
        return error_set(error, IMUX_INVALID_ARGUMENT,
                         "option '" ONNX_TENSORRT_PREFIX "%s' needs 'provider: tensorrt'", unused.key);
    if (!options->named_provider && onnx_options_next(options, ONNX_PROVIDER_PREFIX, &(size_t){0}, &unused))
        return error_set(error, IMUX_INVALID_ARGUMENT,
                         "option '" ONNX_PROVIDER_PREFIX "%s' needs a provider other than cuda and tensorrt",
                         unused.key);
    return IMUX_OK;
}

bool onnx_options_next(const struct onnx_options *options, const char *prefix, size_t *position,
                       imux_option *option)
{
    while (*position < options->config->option_count) {
        *option = options->config->options[(*position)++];
        option->key = without(prefix, option->key);
        option->value = as_flag(option->value);
        if (option->key)
            return true;
    }
    return false;
}

const char *onnx_provider_name(enum onnx_provider provider)
{
    return provider_names[provider];
}
