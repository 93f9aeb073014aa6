#include "broker/executor/model_copy.h"

#include <jansson.h>
#include <stdio.h>
#include <string.h>
#include <sys/sendfile.h>

#include "broker/backends/onnx/files.h"
#include "broker/cache/folders.h"
#include "shared/util/clock.h"
#include "shared/util/error.h"
#include "shared/util/files.h"
#include "shared/util/log.h"
#include "shared/util/plugin_loader.h"
#include "shared/util/util.h"

/* An entry of its own remembers which copy a model's files made, so that they need not be read again. */
#define MEMO "memo.json"

/* A write within one tick of the file system's clock would leave a file's times as they are. */
#define FINE_TICK (50 * MILLISECOND)
#define COARSE_TICK (2 * SECOND)

/* The user's files that make up a model. */
struct sources {
    json_t *paths; /* by their names in a copy */
    struct cache_key stamp;
    size_t size;
    bool are_settled; /* any further write would change the stamp */
};

static const char *main_source(const struct model_config *config)
{
    return config->plugin ?: config->path;
}

/* ONNX files with the same contents share a copy. Code keeps its name, for the sake of debuggers. */
static const char *main_name(const struct model_config *config)
{
    const char *extension = strrchr(config->path, '.');
    if (config->backend != BACKEND_ONNX)
        return basename(main_source(config));
    return extension && strcasecmp(extension, ".ort") == 0 ? "@model.ort" : "@model.onnx";
}

static const char *custom_operators(const struct model_config *config)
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

/* False unless all are regular files. */
static bool stamp_sources(struct sources *sources)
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
        sources->are_settled &= is_settled(&file);
    }
    sources->stamp = digest_end(&digest);
    return true;
}

static imux_status add_source(void *sources, const char *path, const char *name, imux_error *error)
{
    if (json_object_set_new_nocheck(((struct sources *)sources)->paths, name, json_string_nocheck(path)) != 0)
        return error_set(error, IMUX_OUT_OF_MEMORY, "no memory to list its files");
    return IMUX_OK;
}

static bool list_sources(struct sources *sources, const struct model_config *config)
{
    if (add_source(sources, main_source(config), main_name(config), NULL) != IMUX_OK ||
        !stamp_sources(sources))
        return false;
    return config->backend != BACKEND_ONNX ||
           (onnx_files_visit_weights(config->path, config->path, add_source, sources, NULL) == IMUX_OK &&
            onnx_files_visit_libraries(custom_operators(config), config->path, add_source, sources, NULL) ==
                IMUX_OK &&
            stamp_sources(sources));
}

/* Copying */

static imux_status copy_file(const char *source, const char *folder, const char *name, imux_error *error)
{
    char path[PATH_MAX];
    ssize_t sent = -1;
    TRY(folders_join(path, folder, name, error));
    if (strchr(name, '/'))
        TRY(folders_make(path, error));
    int from = open(source, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (from < 0)
        return error_from_errno(error, "cannot read '%s'", source);
    int to = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    while (to >= 0 && (sent = sendfile(to, from, NULL, GIB)) > 0)
        ;
    imux_status status = sent == 0 ? IMUX_OK : error_from_errno(error, "cannot write '%s'", path);
    close(from);
    if (to >= 0)
        close(to);
    return status;
}

/* Plugins at different paths have their own variables, so their copies must differ, if only by this file. */
static imux_status add_origin(const char *folder, const char *source, imux_error *error)
{
    char path[PATH_MAX];
    TRY(folders_join(path, folder, "@origin", error));
    return file_create(path, source, strlen(source)) ? IMUX_OK
                                                     : error_from_errno(error, "cannot write '%s'", path);
}

static imux_status fill(const char *folder, const struct model_config *config, struct sources *sources,
                        imux_error *error)
{
    struct cache_key before = sources->stamp;
    const char *name;
    json_t *path;
    json_object_foreach(sources->paths, name, path)
        TRY(copy_file(json_string_value(path), folder, name, error));
    if (config->plugin)
        TRY(add_origin(folder, config->plugin, error));
    bool were_settled = sources->are_settled;
    if (!stamp_sources(sources) || strcmp(before.text, sources->stamp.text) != 0)
        return error_set(error, IMUX_INVALID_STATE, "its files are being written");
    sources->are_settled = were_settled;
    return IMUX_OK;
}

static imux_status make(struct cache_entry *entry, const struct model_config *config, struct sources *sources,
                        imux_error *error)
{
    TRY(cache_begin(entry, error));
    imux_status status = fill(entry->folder, config, sources, error);
    if (status == IMUX_OK)
        return cache_commit(entry, NULL, error);
    cache_close(entry);
    return status;
}

/* Memos */

static bool open_by_text(struct cache_entry *entry, const char *text)
{
    struct cache_key key;
    return text && snprintf(key.text, sizeof key.text, "%s", text) == sizeof key.text - 1 &&
           cache_open(entry, &key, NULL) == IMUX_OK;
}

static struct cache_key memo_key(const struct model_config *config)
{
    struct digest digest = digest_begin("memo 1");
    digest_add_text(&digest, main_source(config));
    digest_add_text(&digest, main_name(config));
    digest_add_text(&digest, custom_operators(config));
    return digest_end(&digest);
}

static bool recall(struct cache_entry *entry, const struct cache_key *key)
{
    struct cache_entry memo;
    char path[PATH_MAX];
    if (cache_open(&memo, key, NULL) != IMUX_OK)
        return false;
    json_t *fields =
        folders_join(path, memo.folder, MEMO, NULL) == IMUX_OK ? json_load_file(path, 0, NULL) : NULL;
    struct sources sources = {.paths = json_object_get(fields, "paths")};
    const char *stamp = json_string_value(json_object_get(fields, "stamp"));
    bool is_found = stamp && stamp_sources(&sources) && strcmp(stamp, sources.stamp.text) == 0 &&
                    open_by_text(entry, json_string_value(json_object_get(fields, "copy")));
    json_decref(fields);
    (is_found ? cache_close : cache_discard)(&memo);
    return is_found;
}

static void remember(const struct cache_entry *entry, const struct sources *sources,
                     const struct cache_key *key)
{
    struct cache_entry memo;
    char path[PATH_MAX];
    if (!sources->are_settled || cache_begin(&memo, NULL) != IMUX_OK)
        return;
    json_t *fields =
        json_pack("{sOssss}", "paths", sources->paths, "stamp", sources->stamp.text, "copy", entry->key.text);
    if (folders_join(path, memo.folder, MEMO, NULL) == IMUX_OK && json_dump_file(fields, path, 0) == 0)
        cache_commit(&memo, key, NULL);
    json_decref(fields);
    cache_close(&memo);
}

/* Opening */

/* Returns false, with the entry closed, if the model cannot be loaded from it. */
static bool adopt(struct model_copy *copy, const struct model_config *config)
{
    char path[PATH_MAX];
    bool is_usable = folders_join(path, copy->entry.folder, main_name(config), NULL) == IMUX_OK &&
                     (!config->plugin || plugin_can_load_copy(path)) && (copy->path = strdup(path));
    if (is_usable) {
        copy->identity = copy->entry.key;
        copy->size = copy->entry.size;
    } else {
        cache_close(&copy->entry);
    }
    return is_usable;
}

static void open_from(struct model_copy *copy, const struct model_config *config, struct sources *sources,
                      const struct cache_key *memo)
{
    imux_error error;
    if (!list_sources(sources, config))
        return;
    copy->identity = sources->stamp;
    copy->size = sources->size;
    if (make(&copy->entry, config, sources, &error) != IMUX_OK)
        log_line("model '%s' is not cached, and so is loaded from its own files: %s", config->name,
                 error.message);
    else if (adopt(copy, config))
        remember(&copy->entry, sources, memo);
}

void model_copy_open(struct model_copy *copy, const struct model_config *config, const char *earlier)
{
    struct cache_key memo = memo_key(config);
    *copy = (struct model_copy){.path = NULL};
    if ((open_by_text(&copy->entry, earlier) || recall(&copy->entry, &memo)) && adopt(copy, config))
        return;
    struct sources sources = {.paths = json_object()};
    open_from(copy, config, &sources, &memo);
    json_decref(sources.paths);
}

void model_copy_close(struct model_copy *copy)
{
    cache_close(&copy->entry);
    free(copy->path);
    copy->path = NULL;
}

void model_copy_name_source(const struct model_copy *copy, const struct model_config *config,
                            imux_error *error)
{
    for (const char *found; copy->path && (found = strstr(error->message, copy->path));) {
        imux_error named = *error;
        error_write(&named, error->status, "%.*s%s%s", (int)(found - error->message), error->message,
                    main_source(config), found + strlen(copy->path));
        memcpy(error->message, named.message, sizeof named.message);
        if (strstr(main_source(config), copy->path))
            return;
    }
}
