#include "broker/transport/peer.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "broker/core/access.h"
#include "broker/engine/client_setup.h"
#include "shared/protocol/packet.h"
#include "shared/util/clock.h"
#include "shared/util/error.h"
#include "shared/util/hash.h"

#ifndef SO_PEERPIDFD
#define SO_PEERPIDFD 77
#endif

static void tell(int socket, const imux_error *refusal)
{
    send(socket, refusal, sizeof *refusal, MSG_NOSIGNAL);
}

static imux_status identify(struct peer *peer, const struct config *config, struct overflow_ids overflow,
                            imux_error *error)
{
    socklen_t size = sizeof peer->credentials;
    if (getsockopt(peer->socket, SOL_SOCKET, SO_PEERCRED, &peer->credentials, &size) != 0)
        return error_from_errno(error, "cannot read the client's credentials");
    TRY(credentials_identify(&peer->identity, peer->socket, &peer->credentials, overflow, error));
    return access_check_broker(config, &peer->identity, error);
}

struct peer *peer_create(int socket, const struct config *config, struct overflow_ids overflow)
{
    imux_error error = {0};
    struct peer arrival = {.socket = socket,
                           .process = -1,
                           .socket_source = SOURCE_SOCKET,
                           .process_source = SOURCE_PROCESS,
                           .deadline = clock_now() + config->handshake_time};
    if (identify(&arrival, config, overflow, &error) == IMUX_OK) {
        struct peer *peer = malloc(sizeof *peer);
        if (peer)
            return memcpy(peer, &arrival, sizeof *peer);
        error_write(&error, IMUX_OUT_OF_MEMORY, "the broker has no memory for another connection");
    }
    tell(socket, &error);
    close(socket);
    free(arrival.identity.groups);
    return NULL;
}

static bool is_shortage(int number)
{
    return number == EMFILE || number == ENFILE || number == ENOMEM;
}

/* The socket option works across PID namespaces, and needs Linux 6.5. */
static imux_status open_process(struct peer *peer, imux_error *error)
{
    socklen_t size = sizeof peer->process;
    if (getsockopt(peer->socket, SOL_SOCKET, SO_PEERPIDFD, &peer->process, &size) == 0)
        return IMUX_OK;
    if (!is_shortage(errno))
        peer->process = (int)syscall(SYS_pidfd_open, peer->credentials.pid, 0);
    if (peer->process < 0 && (is_shortage(errno) || errno == ESRCH))
        return error_from_errno(error, "the broker cannot watch the client's process");
    return IMUX_OK;
}

static imux_status check_hello(const struct peer *peer, const struct wire_hello *hello, size_t size,
                               imux_error *error)
{
    if (size >= sizeof hello->version && hello->version != WIRE_VERSION)
        return error_set(error, IMUX_UNSUPPORTED, "the client speaks protocol %u, and the broker (%s) %d",
                         hello->version, IMUX_VERSION, WIRE_VERSION);
    if (size != sizeof *hello || hello->role > WIRE_ROLE_ADMIN || hello->name[IMUX_MAX_NAME] ||
        hello->class_name[IMUX_MAX_NAME])
        return error_set(error, IMUX_PROTOCOL_ERROR, "the client sent a malformed hello");
    return hello->role == WIRE_ROLE_ADMIN ? access_check_admin(&peer->identity, error) : IMUX_OK;
}

/* Only this thread adds clients, so the room that it finds is still there after the slow part. */
static imux_status add_client(struct peer *peer, struct engine *engine, const struct config *config,
                              const struct wire_hello *hello, imux_error *error)
{
    struct client_class *class;
    struct client *client;
    const char *class_name = hello->class_name;
    TRY(access_choose_class(config, &peer->identity, &class_name, error));
    engine_lock(engine);
    imux_status status = core_find_room(&engine->core, class_name, &class, error);
    engine_unlock(engine);
    TRY(status);
    TRY(client_create(class, peer->socket, &peer->credentials, hello->name, &client, error));
    client->sender = (struct sender){hello->sender ? hello->sender : (uint64_t)peer->credentials.pid,
                                     hash_add(peer->credentials.uid, hello->name, strlen(hello->name))};
    client->identity = peer->identity;
    engine_lock(engine);
    core_add_client(&engine->core, client, clock_now());
    peer->client = client;
    engine_unlock(engine);
    return IMUX_OK;
}

static imux_status welcome(struct peer *peer, struct engine *engine, const struct config *config,
                           const struct wire_hello *hello, imux_error *error)
{
    struct wire_welcome welcome = {0};
    int arena_file = -1;
    TRY(open_process(peer, error));
    while (welcome.token == 0)
        if (getrandom(&welcome.token, sizeof welcome.token, 0) < 0)
            return error_from_errno(error, "cannot make a token");
    if (hello->role == WIRE_ROLE_CLIENT) {
        TRY(add_client(peer, engine, config, hello, error));
        arena_file = peer->client->arena.file;
        welcome.window = peer->client->class->config->window;
        welcome.arena = peer->client->arena.layout;
    }
    engine_lock(engine);
    peer->token = welcome.token;

    engine_unlock(engine);
    bool sent =
        packet_send(peer->socket, &welcome, sizeof welcome, (struct packet_files){{arena_file, -1}, false});
    return sent ? IMUX_OK : error_from_errno(error, "cannot send a welcome");
}

imux_status peer_greet(struct peer *peer, struct engine *engine, const struct config *config,
                       const struct wire_hello *hello, size_t size)
{
    imux_error error = {0};
    if (check_hello(peer, hello, size, &error) != IMUX_OK ||
        welcome(peer, engine, config, hello, &error) != IMUX_OK)
        tell(peer->socket, &error);
    return error.status;
}

void peer_reject(const struct peer *peer, struct engine *engine, const char *why)
{
    imux_error reason = {0};
    error_write(&reason, IMUX_UNAVAILABLE, "%s", why);
    if (!peer->client) {
        tell(peer->socket, &reason);
        return;
    }
    engine_lock(engine);
    core_end_client(&engine->core, peer->client, &reason);
    engine_unlock(engine);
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
    if (!peer->client) {
        close(peer->socket);
        free(peer->identity.groups);
    }
    if (peer->process >= 0)
        close(peer->process);
    free(peer);
}
