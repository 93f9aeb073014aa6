#include "broker/transport/endpoint.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "shared/util/error.h"

/* A folder that was there before may be closed on purpose, so it is left as it is. */
static void warn_if_closed(const char *folder)
{
    char path[PATH_MAX];
    struct stat status;
    if (!realpath(folder, path))
        return;
    for (char *slash; (slash = strrchr(path, '/')); *slash = '\0')
        if (stat(path, &status) == 0 && !(status.st_mode & (S_IXGRP | S_IXOTH)))
            log_line("other users cannot reach the socket through '%s'; choose another --socket", path);
}

static imux_status make_folder(const struct socket_paths *paths, bool is_shared, imux_error *error)
{
    struct sockaddr_un copy = paths->control;
    const char *folder = dirname(copy.sun_path);
    /* The umask applies to mkdir, and not to chmod. */
    if (mkdir(folder, 0700) == 0 ? is_shared && chmod(folder, 0755) != 0 : errno != EEXIST)
        return error_from_errno(error, "cannot create the socket's folder '%s'", folder);
    if (is_shared)
        warn_if_closed(folder);
    return socket_paths_check_folder(paths, error);
}

static imux_status report_rival(const struct socket_paths *paths, imux_error *error)
{
    return error_set(error, IMUX_ALREADY_EXISTS,
                     "another broker is already serving at '%s'; stop it, or give "
                     "this one another --socket",
                     paths->control.sun_path);
}

/* The kernel drops the lock when its holder dies, which is what tells a live socket from a stale one. */
static imux_status take_lock(struct endpoint *endpoint, imux_error *error)
{
    const char *path = endpoint->paths.lock;
    for (;;) {
        int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
        if (file < 0)
            return error_from_errno(error, "cannot create '%s'", path);
        struct stat status;
        if (fcntl(file, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK}) != 0 || fstat(file, &status) != 0) {
            imux_status failure = errno == EAGAIN ? report_rival(&endpoint->paths, error)
                                                  : error_from_errno(error, "cannot lock '%s'", path);
            close(file);
            return failure;
        }
        if (status.st_nlink > 0) {
            endpoint->lock_file = file;
            /* Its broker dies a moment after a supervisor that was killed, and may still be listening. */
            endpoint->owns_sockets = status.st_size > 0;
            return IMUX_OK;
        }
        /* Its last holder removed it while we were opening it. */
        close(file);
    }
}

static imux_status remove_stale(const struct sockaddr_un *address, bool was_ours, imux_error *error)
{
    const char *path = address->sun_path;
    struct stat status;
    if (lstat(path, &status) != 0)
        return IMUX_OK;
    if (!S_ISSOCK(status.st_mode))
        return error_set(error, IMUX_ALREADY_EXISTS, "'%s' exists and is not a socket", path);
    int probe = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (probe < 0)
        return error_from_errno(error, "cannot create a socket");
    bool is_stale = was_ours || (connect(probe, (const struct sockaddr *)address, sizeof *address) != 0 &&
                                 errno == ECONNREFUSED);
    close(probe);
    if (!is_stale)
        return error_set(error, IMUX_ALREADY_EXISTS, "another program is already listening at '%s'", path);
    return unlink(path) == 0 ? IMUX_OK : error_from_errno(error, "cannot remove the stale socket '%s'", path);
}

imux_status endpoint_listen(struct endpoint *endpoint, imux_error *error)
{
    const struct sockaddr_un *address = &endpoint->paths.control;
    bool were_ours = endpoint->owns_sockets;
    endpoint->owns_sockets = false;
    TRY(remove_stale(address, were_ours, error));
    TRY(remove_stale(&endpoint->paths.nng, were_ours, error));
    endpoint->owns_sockets = true;
    endpoint->listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (endpoint->listener < 0 ||
        bind(endpoint->listener, (const struct sockaddr *)address, sizeof *address) != 0 ||
        chmod(address->sun_path, endpoint->socket_mode) != 0 || listen(endpoint->listener, SOMAXCONN) != 0)
        return error_from_errno(error, "cannot listen at '%s'", address->sun_path);
    return IMUX_OK;
}

static imux_status claim(struct endpoint *endpoint, const struct config *config, imux_error *error)
{
    TRY(make_folder(&endpoint->paths, config->is_shared, error));
    TRY(take_lock(endpoint, error));
    TRY(endpoint_listen(endpoint, error));
    return status_page_create(endpoint->lock_file, &endpoint->page, error);
}

imux_status endpoint_open(struct endpoint *endpoint, const struct config *config, imux_error *error)
{
    /* A mode cannot express the lists, so a shared broker lets anyone in as far as being told no. */
    *endpoint =
        (struct endpoint){.lock_file = -1, .listener = -1, .socket_mode = config->is_shared ? 0666 : 0600};
    TRY(socket_paths_init(&endpoint->paths, config->socket, error));
    imux_status status = claim(endpoint, config, error);
    if (status != IMUX_OK)
        endpoint_close(endpoint);
    return status;
}

void endpoint_hand_over(struct endpoint *endpoint)
{
    close(endpoint->listener);
    endpoint->listener = -1;
}

void endpoint_disown(struct endpoint *endpoint)
{
    close(endpoint->lock_file);
    endpoint->lock_file = -1;
    endpoint->owns_sockets = false;
}

void endpoint_unlink(const struct endpoint *endpoint)
{
    if (endpoint->owns_sockets) {
        unlink(endpoint->paths.control.sun_path);
        unlink(endpoint->paths.nng.sun_path);
    }
    if (endpoint->lock_file >= 0) {
        status_page_unlink(endpoint->lock_file);
        unlink(endpoint->paths.lock);
    }
}

void endpoint_close(struct endpoint *endpoint)
{
    endpoint_unlink(endpoint);
    if (endpoint->page)
        status_page_close(endpoint->page);
    if (endpoint->listener >= 0)
        close(endpoint->listener);
    if (endpoint->lock_file >= 0)
        close(endpoint->lock_file);
}
