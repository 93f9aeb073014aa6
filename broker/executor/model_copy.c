#include "broker/executor/model_copy.h"

#include <string.h>
#include <sys/sendfile.h>

#include "broker/cache/folders.h"
#include "broker/executor/model_memo.h"
#include "shared/util/error.h"
#include "shared/util/files.h"
#include "shared/util/log.h"
#include "shared/util/plugin_loader.h"
#include "shared/util/util.h"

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

static imux_status fill(const char *folder, const struct model_config *config, struct model_sources *sources,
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
    if (!model_sources_stamp(sources) || strcmp(before.text, sources->stamp.text) != 0)
        return error_set(error, IMUX_INVALID_STATE, "its files are being written");
    sources->are_settled = were_settled;
    return IMUX_OK;
}

static imux_status make(struct cache_entry *entry, const struct model_config *config,
                        struct model_sources *sources, imux_error *error)
{
    TRY(cache_begin(entry, error));
    imux_status status = fill(entry->folder, config, sources, error);
    if (status == IMUX_OK)
        return cache_commit(entry, NULL, error);
    cache_close(entry);
    return status;
}

/* Returns false, with the entry closed, if the model cannot be loaded from it. */
static bool adopt(struct model_copy *copy, const struct model_config *config)
{
    char path[PATH_MAX];
    bool is_usable =
        folders_join(path, copy->entry.folder, model_sources_main_name(config), NULL) == IMUX_OK &&
        (!config->plugin || plugin_can_load_copy(path)) && (copy->path = strdup(path));
    if (is_usable) {
        copy->identity = copy->entry.key;
        copy->size = copy->entry.size;
    } else {
        cache_close(&copy->entry);
    }
    return is_usable;
}

static void open_from(struct model_copy *copy, const struct model_config *config,
                      struct model_sources *sources)
{
    imux_error error;
    imux_status status = model_sources_list(sources, config, &error);
    copy->size = sources->size;
    if (status != IMUX_OK)
        return;
    copy->identity = sources->stamp;
    if (make(&copy->entry, config, sources, &error) != IMUX_OK)
        log_line("model '%s' is not cached, and so is loaded from its own files: %s", config->name,
                 error.message);
    else if (adopt(copy, config))
        model_memo_write(config, sources, &copy->entry);
}

void model_copy_open(struct model_copy *copy, const struct model_config *config, const char *earlier)
{
    *copy = (struct model_copy){.path = NULL};
    if ((cache_open_by_text(&copy->entry, earlier) || model_memo_recall(config, &copy->entry)) &&
        adopt(copy, config))
        return;
    struct model_sources sources = {.paths = json_object()};
    open_from(copy, config, &sources);
    json_decref(sources.paths);
}

bool model_copy_has_content(const struct model_copy *copy, const struct model_config *config)
{
    return copy->path && strcmp(model_sources_main(config), config->path) == 0;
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
                    model_sources_main(config), found + strlen(copy->path));
        memcpy(error->message, named.message, sizeof named.message);
        if (strstr(model_sources_main(config), copy->path))
            return;
    }
}
