#include "broker/transport/doorman.h"

#include <errno.h>
#include <poll.h>
#include <sys/un.h>
#include <unistd.h>

static struct {
    const char *path;
    struct engine *engine;
    struct peer_table *peer_table;
} post;

void doorman_post(const char *path, struct engine *engine, struct peer_table *peer_table)
{
    post.path = path;
    post.engine = engine;
    post.peer_table = peer_table;
}

/* A plugin may have listeners of its own. */
static bool is_guarded(int listener)
{
    struct sockaddr_un address = {0};
    return getsockname(listener, (struct sockaddr *)&address, &(socklen_t){sizeof address}) == 0 &&
           address.sun_family == AF_UNIX && post.path &&
           strncmp(address.sun_path, post.path, sizeof address.sun_path) == 0;
}

/* Such a one must not use up the welcome of its process's next attempt. */
static bool is_abandoned(int socket)
{
    return poll(&(struct pollfd){.fd = socket, .events = POLLRDHUP}, 1, 0) == 1;
}

static bool is_invited(int socket)
{
    struct ucred process;
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &process, &(socklen_t){sizeof process}) != 0)
        return false;
    engine_lock(post.engine);
    bool is_allowed = peer_table_allow_dial(post.peer_table, &process);
    engine_unlock(post.engine);
    return is_allowed;
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's names are reserved. */
int accept(int listener, __SOCKADDR_ARG address, socklen_t *size)
{
    if (!is_guarded(listener))
        return accept4(listener, address, size, 0);
    int socket = accept4(listener, address, size, SOCK_CLOEXEC);
    if (socket < 0 || (!is_abandoned(socket) && is_invited(socket)))
        return socket;
    close(socket);
    /* This sends nng back to its poller, so that a flood cannot keep it from the other pipes. */
    errno = EAGAIN;
    return -1;
}
