#include "broker/transport/endpoint.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "shared/util/clock.h"
#include "shared/util/error.h"
#include "shared/util/log.h"

#define CHECK_PERIOD SECOND

static const char *path_of(const struct endpoint *endpoint, enum endpoint_file file)
{
    const struct socket_paths *paths = &endpoint->paths;
    return file == ENDPOINT_LOCK  ? paths->lock
           : file == ENDPOINT_NNG ? paths->nng.sun_path
                                  : paths->control.sun_path;
}

/* 0 if there is no such file. No other file can get the number while ours is open or bound. */
static uint64_t inode_at(const char *path)
{
    struct stat status;
    return lstat(path, &status) == 0 ? status.st_ino : 0;
}

static void remember(struct endpoint *endpoint, enum endpoint_file file)
{
    endpoint->page->inodes[file] = inode_at(path_of(endpoint, file));
}

bool endpoint_has(const struct endpoint *endpoint, enum endpoint_file file)
{
    uint64_t ours = endpoint->page->inodes[file];
    return ours != 0 && inode_at(path_of(endpoint, file)) == ours;
}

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

static imux_status make_folder(const struct endpoint *endpoint, imux_error *error)
{
    struct sockaddr_un copy = endpoint->paths.control;
    const char *folder = dirname(copy.sun_path);
    /* The umask applies to mkdir, and not to chmod. */
    if (mkdir(folder, 0700) == 0 ? endpoint->is_shared && chmod(folder, 0755) != 0 : errno != EEXIST)
        return error_from_errno(error, "cannot create the socket's folder '%s'", folder);
    if (endpoint->is_shared)
        warn_if_closed(folder);
    return socket_paths_check_folder(&endpoint->paths, error);
}

static imux_status report_other_broker(const struct socket_paths *paths, imux_error *error)
{
    return error_set(error, IMUX_ALREADY_EXISTS,
                     "another broker is already serving at '%s'; stop it, or give "
                     "this one another --socket",
                     paths->control.sun_path);
}

/* The kernel drops the lock when its holder dies, which is what tells a live socket from a stale one. */
static imux_status take_lock(const struct endpoint *endpoint, int *locked, struct stat *status,
                             imux_error *error)
{
    const char *path = endpoint->paths.lock;
    TRY(make_folder(endpoint, error));
    for (;;) {
        int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
        if (file < 0)
            return error_from_errno(error, "cannot create '%s'", path);
        if (fcntl(file, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK}) != 0 || fstat(file, status) != 0) {
            imux_status failure = errno == EAGAIN ? report_other_broker(&endpoint->paths, error)
                                                  : error_from_errno(error, "cannot lock '%s'", path);
            close(file);
            return failure;
        }
        if (status->st_nlink > 0) {
            *locked = file;
            return IMUX_OK;
        }
        /* Its last holder removed it while we were opening it. */
        close(file);
    }
}

/* Removes the socket at that path, if it is ours or nobody listens there. */
static imux_status clear_path(struct endpoint *endpoint, enum endpoint_file file, imux_error *error)
{
    const struct sockaddr_un *address =
        file == ENDPOINT_NNG ? &endpoint->paths.nng : &endpoint->paths.control;
    const char *path = address->sun_path;
    struct stat status;
    if (lstat(path, &status) != 0)
        return IMUX_OK;
    if (!S_ISSOCK(status.st_mode))
        return error_set(error, IMUX_ALREADY_EXISTS, "'%s' exists and is not a socket", path);
    int probe = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (probe < 0)
        return error_from_errno(error, "cannot create a socket");
    bool is_stale =
        endpoint_has(endpoint, file) ||
        (connect(probe, (const struct sockaddr *)address, sizeof *address) != 0 && errno == ECONNREFUSED);
    close(probe);
    if (!is_stale)
        return error_set(error, IMUX_ALREADY_EXISTS, "another program is already listening at '%s'", path);
    return unlink(path) == 0 ? IMUX_OK : error_from_errno(error, "cannot remove the stale socket '%s'", path);
}

imux_status endpoint_listen(struct endpoint *endpoint, imux_error *error)
{
    const struct sockaddr_un *address = &endpoint->paths.control;
    TRY(clear_path(endpoint, ENDPOINT_CONTROL, error));
    int listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (listener < 0)
        return error_from_errno(error, "cannot listen at '%s'", address->sun_path);
    bool is_bound = bind(listener, (const struct sockaddr *)address, sizeof *address) == 0;
    if (!is_bound || chmod(address->sun_path, endpoint->socket_mode) != 0 ||
        listen(listener, SOMAXCONN) != 0) {
        imux_status status = error_from_errno(error, "cannot listen at '%s'", address->sun_path);
        if (is_bound)
            unlink(address->sun_path);
        close(listener);
        return status;
    }
    endpoint_hand_over(endpoint);
    endpoint->listener = listener;
    remember(endpoint, ENDPOINT_CONTROL);
    return IMUX_OK;
}

imux_status endpoint_adopt_nng_socket(struct endpoint *endpoint, const char *temporary, imux_error *error)
{
    const char *path = endpoint->paths.nng.sun_path;
    TRY(clear_path(endpoint, ENDPOINT_NNG, error));
    if (rename(temporary, path) != 0)
        return error_from_errno(error, "cannot listen at '%s'", path);
    remember(endpoint, ENDPOINT_NNG);
    return IMUX_OK;
}

static imux_status claim(struct endpoint *endpoint, imux_error *error)
{
    struct stat lock;
    TRY(take_lock(endpoint, &endpoint->lock_file, &lock, error));
    TRY(status_page_create(endpoint->lock_file, &endpoint->page, error));
    remember(endpoint, ENDPOINT_LOCK);
    /* The lock file of a supervisor that was killed is not empty. Its broker may listen for a moment longer.
     */
    if (lock.st_size > 0) {
        remember(endpoint, ENDPOINT_CONTROL);
        remember(endpoint, ENDPOINT_NNG);
    }
    TRY(endpoint_listen(endpoint, error));
    return clear_path(endpoint, ENDPOINT_NNG, error);
}

imux_status endpoint_open(struct endpoint *endpoint, const struct config *config, imux_error *error)
{
    /* A mode cannot express the lists, so a shared broker lets anyone in as far as being told no. */
    *endpoint = (struct endpoint){.is_shared = config->is_shared,
                                  .socket_mode = config->is_shared ? 0666 : 0600,
                                  .lock_file = -1,
                                  .listener = -1};
    TRY(socket_paths_init(&endpoint->paths, config->socket, error));
    imux_status status = claim(endpoint, error);
    if (status != IMUX_OK)
        endpoint_close(endpoint);
    return status;
}

imux_status endpoint_restore_lock(struct endpoint *endpoint, imux_error *error)
{
    struct stat lock;
    int file;
    if (endpoint_has(endpoint, ENDPOINT_LOCK))
        return IMUX_OK;
    TRY(take_lock(endpoint, &file, &lock, error));
    imux_status status = status_page_move(endpoint->lock_file, file, error);
    close(status == IMUX_OK ? endpoint->lock_file : file);
    TRY(status);
    endpoint->lock_file = file;
    remember(endpoint, ENDPOINT_LOCK);
    return IMUX_OK;
}

/* It waits for a second check, since files that came back in the middle of `rm -r` would make that fail. */
bool endpoint_needs_repair(struct endpoint *endpoint, int64_t now)
{
    if (now < endpoint->next_check)
        return false;
    bool was_incomplete = endpoint->was_incomplete;
    endpoint->next_check = now + CHECK_PERIOD;
    endpoint->was_incomplete = !endpoint_has(endpoint, ENDPOINT_LOCK) ||
                               !endpoint_has(endpoint, ENDPOINT_CONTROL) ||
                               !endpoint_has(endpoint, ENDPOINT_NNG);
    return was_incomplete && endpoint->was_incomplete;
}

bool endpoint_is_lost(struct endpoint *endpoint, imux_status status, imux_error *error)
{
    /* A broker that has taken the lock gives it up again when it finds us listening. */
    bool is_lost = status == IMUX_ALREADY_EXISTS &&
                   (endpoint_has(endpoint, ENDPOINT_LOCK) || !endpoint_has(endpoint, ENDPOINT_CONTROL));
    if (status != IMUX_OK)
        error_add_context(error, "the socket's files were removed");
    if (status != IMUX_OK && !is_lost && !endpoint->has_logged_failure)
        log_line("%s; trying again", error->message);
    endpoint->has_logged_failure = status != IMUX_OK;
    return is_lost;
}

void endpoint_hand_over(struct endpoint *endpoint)
{
    if (endpoint->listener >= 0)
        close(endpoint->listener);
    endpoint->listener = -1;
}

void endpoint_disown(struct endpoint *endpoint)
{
    close(endpoint->lock_file);
    endpoint->lock_file = -1;
}

/* Once our sockets are closed, their numbers may be another's. But not while we also have the lock. */
void endpoint_unlink(const struct endpoint *endpoint)
{
    if (endpoint->lock_file < 0)
        return;
    status_page_unlink(endpoint->lock_file);
    if (endpoint->page && !endpoint_has(endpoint, ENDPOINT_LOCK))
        return;
    for (enum endpoint_file file = ENDPOINT_CONTROL; endpoint->page && file <= ENDPOINT_NNG; file++)
        if (endpoint_has(endpoint, file))
            unlink(path_of(endpoint, file));
    unlink(endpoint->paths.lock);
}

void endpoint_close(struct endpoint *endpoint)
{
    endpoint_unlink(endpoint);
    if (endpoint->page)
        status_page_close(endpoint->page);
    endpoint_hand_over(endpoint);
    if (endpoint->lock_file >= 0)
        close(endpoint->lock_file);
}
