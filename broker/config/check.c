#include "broker/config/check.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "broker/config/setting.h"
#include "shared/error.h"
#include "shared/socket_path.h"

static imux_status check_readable(const char *path, imux_error *error)
{
    return access(path, R_OK) == 0 ? IMUX_OK : error_from_errno(error, "cannot read '%s'", path);
}

static imux_status check_file(const char *path, imux_error *error)
{
    struct stat status;
    TRY(check_readable(path, error));
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode) || status.st_size == 0)
        return error_set(error, IMUX_INVALID_ARGUMENT, "'%s' is empty, or is not a file", path);
    return IMUX_OK;
}

/* A plugin's `path` means what the plugin likes, such as a folder. */
imux_status check_model_files(const struct model_config *model, imux_error *error)
{
    TRY(setting_under_key("path", (model->plugin ? check_readable : check_file)(model->path, error), error));
    return model->plugin ? setting_under_key("plugin", check_file(model->plugin, error), error) : IMUX_OK;
}

imux_status check_broker_files(const struct config *config, imux_error *error)
{
    struct socket_paths paths;
    TRY(setting_under_key("socket", socket_paths_init(&paths, config->socket, error), error));
    TRY(setting_under_key("socket", socket_paths_check_folder(&paths, error), error));
    /* The dynamic loader searches for a bare name. */
    if (config->onnxruntime && strchr(config->onnxruntime, '/'))
        TRY(setting_under_key("onnxruntime", check_file(config->onnxruntime, error), error));
    return config->libtorch ? setting_under_key("libtorch", check_readable(config->libtorch, error), error)
                            : IMUX_OK;
}
