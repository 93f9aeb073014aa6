#include "broker/config/model_folder.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "broker/config/defaults.h"
#include "broker/config/storage.h"
#include "broker/config/value.h"
#include "shared/util/error.h"

bool model_folder_is(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

static bool names_a_model(const char *name)
{
    const char *extension = strrchr(name, '.');
    return extension && (strcasecmp(extension, ".onnx") == 0 || strcasecmp(extension, ".pt2") == 0);
}

static imux_status add_entry(struct config *config, const char *folder, const char *name, imux_error *error)
{
    struct model_config model = defaults_for_model(config);
    model.is_on_demand = true;
    const char *slash = folder[strlen(folder) - 1] == '/' ? "" : "/";
    TRY(storage_print(config, &model.path, error, "%s%s%s", folder, slash, name));
    if (!model_folder_is(model.path))
        return names_a_model(name) ? defaults_add_model(config, model, error) : IMUX_OK;
    TRY(storage_print(config, &model.path, error, "%s/model.onnx", model.path));
    if (access(model.path, F_OK) != 0)
        return IMUX_OK;
    TRY(value_check_name(name, error));
    TRY(storage_print(config, &model.name, error, "%s", name));
    return defaults_add_model(config, model, error);
}

static int is_visible(const struct dirent *entry)
{
    return entry->d_name[0] != '.';
}

imux_status model_folder_add(struct config *config, const char *folder, imux_error *error)
{
    struct dirent **entries;
    size_t before = config->model_count;
    int count = scandir(folder, &entries, is_visible, alphasort);
    if (count < 0)
        return error_from_errno(error, "cannot list the folder");
    imux_status status = IMUX_OK;
    for (int i = 0; i < count; i++) {
        if (status == IMUX_OK)
            status = error_within(add_entry(config, folder, entries[i]->d_name, error), error, "'%.120s'",
                                  entries[i]->d_name);
        free(entries[i]);
    }
    free((void *)entries);
    if (status == IMUX_OK && config->model_count == before)
        return error_set(error, IMUX_INVALID_ARGUMENT,
                         "the folder has no NAME.onnx, NAME.pt2 or NAME/model.onnx");
    return status;
}
