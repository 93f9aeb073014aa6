#include "shared/protocol/socket_path.h"

#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "shared/util/error.h"

#define NNG_SUFFIX ".nng"

static const char *setting(const char *variable)
{
    const char *value = secure_getenv(variable);
    return value && value[0] ? value : NULL;
}

imux_status socket_paths_init(struct socket_paths *paths, const char *path, imux_error *error)
{
    *paths = (struct socket_paths){.control.sun_family = AF_UNIX, .nng.sun_family = AF_UNIX};
    char fallback[PATH_MAX];
    if (!path)
        path = setting("INFERMUX_SOCKET");
    if (!path) {
        const char *runtime = setting("XDG_RUNTIME_DIR");
        if (runtime)
            snprintf(fallback, sizeof fallback, "%s/infermux/socket", runtime);
        else
            snprintf(fallback, sizeof fallback, "/tmp/infermux-%u/socket", geteuid());
        path = fallback;
        paths->is_default = true;
    }
    size_t length = strlen(path);
    size_t limit = sizeof paths->nng.sun_path - sizeof NNG_SUFFIX;
    if (length == 0 || length > limit)
        return error_set(error, IMUX_INVALID_ARGUMENT, "a socket path takes 1 to %zu bytes, not %zu: '%s'",
                         limit, length, path);
    memcpy(paths->control.sun_path, path, length);
    memcpy(mempcpy(paths->nng.sun_path, path, length), NNG_SUFFIX, sizeof NNG_SUFFIX);
    snprintf(paths->lock, sizeof paths->lock, "%s.lock", paths->control.sun_path);
    return IMUX_OK;
}

imux_status socket_paths_check_folder(const struct socket_paths *paths, imux_error *error)
{
    struct sockaddr_un copy = paths->control;
    const char *folder = dirname(copy.sun_path);
    struct stat status;
    if (!paths->is_default || lstat(folder, &status) != 0)
        return IMUX_OK;
    if (!S_ISDIR(status.st_mode) || status.st_uid != geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH)))
        return error_set(error, IMUX_PERMISSION_DENIED,
                         "'%s' is not a folder that only this user can write; set INFERMUX_SOCKET", folder);
    return IMUX_OK;
}
