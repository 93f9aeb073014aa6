#include "broker/config/check.h"

#include <errno.h>
#include <libgen.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "broker/config/setting.h"
#include "shared/protocol/socket_path.h"
#include "shared/util/error.h"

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

/* The broker creates the socket's folder, but not that folder's parent. */
static imux_status check_socket(const char *given, imux_error *error)
{
    struct socket_paths paths;
    struct stat status;
    TRY(socket_paths_init(&paths, given, error));
    TRY(socket_paths_check_folder(&paths, error));
    char *path = paths.control.sun_path;
    if (lstat(path, &status) == 0)
        return S_ISSOCK(status.st_mode)
                   ? IMUX_OK
                   : error_set(error, IMUX_ALREADY_EXISTS, "'%s' exists and is not a socket", path);
    if (errno == ENOTDIR)
        return error_from_errno(error, "cannot create '%s'", path);
    const char *parent = dirname(dirname(path));
    if (stat(parent, &status) != 0 && errno == ENOENT)
        return error_from_errno(error, "cannot create the socket's folder in '%s'", parent);
    return IMUX_OK;
}

imux_status check_broker_files(const struct config *config, imux_error *error)
{
    TRY(setting_under_key("socket", check_socket(config->socket, error), error));
    /* The dynamic loader searches for a bare name. */
    if (config->onnxruntime && strchr(config->onnxruntime, '/'))
        TRY(setting_under_key("onnxruntime", check_file(config->onnxruntime, error), error));
    return config->libtorch ? setting_under_key("libtorch", check_readable(config->libtorch, error), error)
                            : IMUX_OK;
}
