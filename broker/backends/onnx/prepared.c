#include "broker/backends/onnx/prepared.h"

#include <stdio.h>
#include <string.h>

#include "broker/backends/built_in.h"
#include "broker/backends/onnx/graph_file.h"
#include "broker/backends/onnx/session.h"
#include "broker/cache/folders.h"

enum { FIRST_RELEASE_THAT_SAVES_PREPACKED = 21 };

/* Each weight in the file takes a mapping in each session, and a process may have only 65,530 of those. */
#define LEAST_MAPPED_BYTES "16384"

static const struct onnx_target on_cpu = {.provider = PROVIDER_CPU};

/* Other providers compile the graph into forms that cannot be saved, and a file of the runtime's format is
 * final. */
bool onnx_prepared_is_possible(const struct onnx_options *options)
{
    const char *extension = strrchr(options->config->path, '.');
    return built_in_config_of(options->config)->is_copy && !options->named_provider &&
           ort_release >= FIRST_RELEASE_THAT_SAVES_PREPACKED &&
           !(extension && strcasecmp(extension, ".ort") == 0);
}

/* The layout of the weights follows the processor's features, which x86 lists as "flags" and Arm as
 * "Features". */
static imux_status add_processor(struct digest *digest, imux_error *error)
{
    static char features[8 * KIB];
    FILE *file = features[0] ? NULL : fopen("/proc/cpuinfo", "re");
    for (char line[sizeof features]; file && !features[0] && fgets(line, sizeof line, file);)
        if (strncmp(line, "flags", 5) == 0 || strncmp(line, "Features", 8) == 0)
            memcpy(features, line, sizeof line);
    if (file)
        fclose(file);
    digest_add_text(digest, features);
    return features[0] ? IMUX_OK : error_set(error, IMUX_UNSUPPORTED, "/proc/cpuinfo lists no features");
}

static imux_status make_key(const struct onnx_options *options, struct cache_key *key, imux_error *error)
{
    const imux_model_config *config = options->config;
    struct digest digest = digest_begin("prepared model 1");
    digest_add_text(&digest, built_in_config_of(config)->identity);
    digest_add_text(&digest, ort_version);
    digest_add_text(&digest, ort->GetBuildInfoString());
    TRY(add_processor(&digest, error));
    for (size_t i = 0; i < config->option_count; i++) {
        digest_add_text(&digest, config->options[i].key);
        digest_add_text(&digest, config->options[i].value);
    }
    *key = digest_end(&digest);
    return IMUX_OK;
}

static imux_status save_with(OrtSessionOptions *settings, const struct onnx_options *options,
                             const char *folder, imux_error *error)
{
    char path[PATH_MAX];
    OrtSession *session;
    TRY(folders_join(path, folder, PREPARED_MODEL, error));
    TRY_ORT(ort->SetOptimizedModelFilePath(settings, path));
    TRY_ORT(ort->AddSessionConfigEntry(settings, "session.optimized_model_external_initializers_file_name",
                                       PREPARED_WEIGHTS));
    TRY_ORT(ort->AddSessionConfigEntry(
        settings, "session.optimized_model_external_initializers_min_size_in_bytes", LEAST_MAPPED_BYTES));
    TRY_ORT(
        ort->AddSessionConfigEntry(settings, "session.save_external_prepacked_constant_initializers", "1"));
    TRY(onnx_session_create(settings, options, options->config->path, &session, error));
    ort->ReleaseSession(session);
    return IMUX_OK;
}

static imux_status fill(const char *folder, const struct onnx_options *options, imux_error *error)
{
    char graph[PATH_MAX];
    OrtSessionOptions *settings;
    imux_status status = onnx_session_configure(&on_cpu, options, &settings, error);
    if (status == IMUX_OK)
        status = save_with(settings, options, folder, error);
    ort->ReleaseSessionOptions(settings);
    TRY(status);
    TRY(folders_join(graph, folder, PREPARED_GRAPH, error));
    return onnx_graph_file_strip(options->config->path, graph, error);
}

imux_status onnx_prepared_open(struct cache_entry *entry, const struct onnx_options *options,
                               imux_error *error)
{
    struct cache_key key;
    TRY(make_key(options, &key, error));
    if (cache_open(entry, &key, NULL) == IMUX_OK)
        return IMUX_OK;
    TRY(cache_begin(entry, error));
    imux_status status = fill(entry->folder, options, error);
    if (status == IMUX_OK)
        return cache_commit(entry, &key, error);
    cache_close(entry);
    return status;
}

imux_status onnx_prepared_open_session(const struct cache_entry *entry, const struct onnx_options *options,
                                       OrtSession **session, imux_error *error)
{
    char path[PATH_MAX];
    OrtSessionOptions *settings;
    struct onnx_options as_it_is = *options;
    as_it_is.optimization = OPTIMIZATION_NONE;
    TRY(folders_join(path, entry->folder, PREPARED_MODEL, error));
    imux_status status = onnx_session_configure(&on_cpu, &as_it_is, &settings, error);
    if (status == IMUX_OK)
        status = onnx_session_create(settings, options, path, session, error);
    ort->ReleaseSessionOptions(settings);
    return status;
}
