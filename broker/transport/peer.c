#include "broker/transport/peer.h"

#include <stdlib.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "shared/clock.h"
#include "shared/error.h"
#include "shared/packet.h"

#ifndef SO_PEERPIDFD
#define SO_PEERPIDFD 77
#endif

/* The socket option works across PID namespaces, and needs Linux 6.5. */
static int open_process(int socket, pid_t pid)
{
    int process;
    socklen_t size = sizeof process;
    if (getsockopt(socket, SOL_SOCKET, SO_PEERPIDFD, &process, &size) == 0)
        return process;
    return (int)syscall(SYS_pidfd_open, pid, 0);
}

struct peer *peer_create(int socket)
{
    struct ucred credentials;
    socklen_t size = sizeof credentials;
    struct peer *peer = malloc(sizeof *peer);
    if (!peer || getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &credentials, &size) != 0) {
        free(peer);
        close(socket);
        return NULL;
    }
    *peer = (struct peer){.socket = socket,
                          .process = open_process(socket, credentials.pid),
                          .socket_source = SOURCE_SOCKET,
                          .process_source = SOURCE_PROCESS,
                          .credentials = credentials};
    return peer;
}

static imux_status check_hello(const struct peer *peer, const struct wire_hello *hello, size_t size,
                               imux_error *error)
{
    if (peer->credentials.uid != geteuid())
        return error_set(error, IMUX_PERMISSION_DENIED, "the broker serves only uid %u, not uid %u",
                         geteuid(), peer->credentials.uid);
    if (size >= sizeof hello->version && hello->version != WIRE_VERSION)
        return error_set(error, IMUX_UNSUPPORTED, "the client speaks protocol %u, and the broker (%s) %d",
                         hello->version, IMUX_VERSION, WIRE_VERSION);
    if (size != sizeof *hello || hello->role > WIRE_ROLE_ADMIN || hello->name[IMUX_MAX_NAME] ||
        hello->class_name[IMUX_MAX_NAME])
        return error_set(error, IMUX_PROTOCOL_ERROR, "the client sent a malformed hello");
    return IMUX_OK;
}

/* Only this thread adds clients, so the room that it finds is still there after the slow part. */
static imux_status add_client(struct peer *peer, struct engine *engine, const struct wire_hello *hello,
                              int *arena_file, imux_error *error)
{
    struct client_class *class;
    struct client *client;
    engine_lock(engine);
    imux_status status = core_find_room(&engine->core, hello->class_name, &class, error);
    engine_unlock(engine);
    TRY(status);
    TRY(client_create(class, peer->socket, &peer->credentials, hello->name, &client, arena_file, error));
    client->sender = hello->sender ? hello->sender : (uint64_t)peer->credentials.pid;
    engine_lock(engine);
    core_add_client(&engine->core, client, clock_now());
    peer->client = client;
    engine_unlock(engine);
    return IMUX_OK;
}

static imux_status welcome(struct peer *peer, struct engine *engine, const struct wire_hello *hello,
                           imux_error *error)
{
    struct wire_welcome welcome = {0};
    int arena_file = -1;
    while (welcome.token == 0)
        if (getrandom(&welcome.token, sizeof welcome.token, 0) < 0)
            return error_from_errno(error, "cannot make a token");
    if (hello->role == WIRE_ROLE_CLIENT) {
        TRY(add_client(peer, engine, hello, &arena_file, error));
        welcome.window = peer->client->class->config->window;
        welcome.arena = peer->client->arena.layout;
    }
    engine_lock(engine);
    peer->token = welcome.token;
    peer->stage = PEER_OPEN;
    engine_unlock(engine);
    bool sent =
        packet_send(peer->socket, &welcome, sizeof welcome, (struct packet_files){{arena_file, -1}, false});
    imux_status status = sent ? IMUX_OK : error_from_errno(error, "cannot send a welcome");
    if (arena_file >= 0)
        close(arena_file);
    return status;
}

imux_status peer_greet(struct peer *peer, struct engine *engine, const struct wire_hello *hello, size_t size)
{
    imux_error error = {0};
    if (check_hello(peer, hello, size, &error) != IMUX_OK || welcome(peer, engine, hello, &error) != IMUX_OK)
        send(peer->socket, &error, sizeof error, MSG_NOSIGNAL);
    return error.status;
}

void peer_end(struct peer *peer, struct core *core, const imux_error *reason)
{
    if (peer->client)
        core_end_client(core, peer->client, reason);
    else
        shutdown(peer->socket, SHUT_RDWR);
}

void peer_destroy(struct peer *peer)
{
    if (!peer->client)
        close(peer->socket);
    if (peer->process >= 0)
        close(peer->process);
    free(peer);
}
