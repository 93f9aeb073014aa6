#include "broker/executor/model_sources.h"

#include <signal.h>
#include <string.h>

#include "broker/backends/onnx/files.h"
#include "shared/util/clock.h"
#include "shared/util/error.h"
#include "shared/util/files.h"

/* A write within one tick of the file system's clock would leave a file's times as they are. */
#define FINE_TICK (50 * MILLISECOND)
#define COARSE_TICK (2 * SECOND)

const char *model_sources_main(const struct model_config *config)
{
    return config->plugin ?: config->path;
}

/* ONNX files with the same contents share a copy. Code keeps its name, for the sake of debuggers. */
const char *model_sources_main_name(const struct model_config *config)
{
    const char *extension = strrchr(config->path, '.');
    if (config->backend != BACKEND_ONNX)
        return basename(model_sources_main(config));
    return extension && strcasecmp(extension, ".ort") == 0 ? "@model.ort" : "@model.onnx";
}

const char *model_sources_libraries(const struct model_config *config)
{
    for (size_t i = 0; config->backend == BACKEND_ONNX && i < config->option_count; i++)
        if (strcmp(config->options[i].key, "custom_operators") == 0)
            return config->options[i].value;
    return NULL;
}

static bool is_settled(const struct stat *file)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    int64_t age = (now.tv_sec - file->st_ctim.tv_sec) * SECOND + now.tv_nsec - file->st_ctim.tv_nsec;
    return age > (file->st_ctim.tv_nsec ? FINE_TICK : COARSE_TICK);
}

/*
 * Writes through a mapping change the times only now and then. The kernel refuses a lease on a file that has
 * a writer, and tells of a new one by a signal, here one that is ignored.
 */
static bool is_open_for_writing(const char *path)
{
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0)
        return false;
    bool has_writer =
        fcntl(file, F_SETSIG, SIGURG) == 0 && fcntl(file, F_SETLEASE, F_RDLCK) != 0 && errno == EAGAIN;
    fcntl(file, F_SETLEASE, F_UNLCK);
    close(file);
    return has_writer;
}

bool model_sources_stamp(struct model_sources *sources)
{
    struct digest digest = digest_begin("statuses");
    const char *name;
    json_t *path;
    sources->size = 0;
    sources->are_settled = true;
    json_object_foreach(sources->paths, name, path) {
        struct stat file;
        if (!json_is_string(path) || stat(json_string_value(path), &file) != 0 || !S_ISREG(file.st_mode))
            return false;
        digest_add_status(&digest, &file);
        sources->size += (size_t)file.st_size;
        sources->are_settled &= is_settled(&file) && !is_open_for_writing(json_string_value(path));
    }
    sources->stamp = digest_end(&digest);
    return true;
}

static imux_status add_source(void *sources, const char *path, const char *name, imux_error *error)
{
    if (json_object_set_new_nocheck(((struct model_sources *)sources)->paths, name,
                                    json_string_nocheck(path)) != 0)
        return error_set(error, IMUX_OUT_OF_MEMORY, "no memory to list its files");
    return IMUX_OK;
}

static imux_status stamp_listed(struct model_sources *sources, imux_error *error)
{
    return model_sources_stamp(sources) ? IMUX_OK
                                        : error_set(error, IMUX_NOT_FOUND, "one of its files is missing");
}

imux_status model_sources_list(struct model_sources *sources, const struct model_config *config,
                               imux_error *error)
{
    TRY(add_source(sources, model_sources_main(config), model_sources_main_name(config), error));
    TRY(stamp_listed(sources, error));
    if (config->backend != BACKEND_ONNX)
        return IMUX_OK;
    TRY(onnx_files_visit_weights(config->path, add_source, sources, error));
    TRY(onnx_files_visit_libraries(model_sources_libraries(config), config->path, add_source, sources,
                                   error));
    return stamp_listed(sources, error);
}
