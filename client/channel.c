#include "client/channel.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "client/framing.h"
#include "shared/protocol/packet.h"
#include "shared/util/error.h"

static imux_status connect_socket(int *connected, int type, const struct sockaddr_un *address,
                                  imux_error *error)
{
    *connected = socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (*connected < 0)
        return error_from_errno(error, "cannot create a socket");
    if (connect(*connected, (const struct sockaddr *)address, sizeof *address) == 0)
        return IMUX_OK;
    if (errno == ENOENT || errno == ECONNREFUSED)
        return error_set(error, IMUX_UNAVAILABLE,
                         "no broker is listening at '%s'; start infermuxd, or set "
                         "INFERMUX_SOCKET",
                         address->sun_path);
    if (errno == EAGAIN)
        return error_set(error, IMUX_UNAVAILABLE, "the broker at '%s' is not accepting", address->sun_path);
    if (errno == EACCES)
        return error_set(error, IMUX_PERMISSION_DENIED,
                         "uid %u may not open '%s'; the broker needs --allow-user or --allow-group for it, "
                         "and a folder that it can enter",
                         geteuid(), address->sun_path);
    return error_from_errno(error, "cannot connect to '%s'", address->sun_path);
}

static imux_status receive_welcome(int socket, struct wire_welcome *welcome, int *arena_file,
                                   imux_error *error)
{
    union {
        struct wire_welcome welcome;
        imux_error refusal;
    } packet;
    struct packet_files files;
    ssize_t size = packet_receive(socket, &packet, sizeof packet, &files);
    *arena_file = files.files[0];
    if (size <= 0)
        return error_set(error, IMUX_BROKER_LOST, "the broker hung up during the handshake");
    if (files.were_dropped)
        return error_set(error, IMUX_SYSTEM_ERROR, "cannot receive the arena: too many open files");
    if (size == sizeof packet.refusal && error_adopt(&packet.refusal, packet.refusal.status) != IMUX_OK)
        return error_copy(error, &packet.refusal);
    if (size != sizeof *welcome)
        return error_set(error, IMUX_PROTOCOL_ERROR, "the broker sent a malformed welcome");
    *welcome = packet.welcome;
    return IMUX_OK;
}

static imux_status handshake(struct channel *channel, const struct socket_paths *paths,
                             const struct wire_hello *hello, int64_t deadline, struct wire_welcome *welcome,
                             int *arena_file, imux_error *error)
{
    struct reply reply;
    TRY(socket_paths_check_folder(paths, error));
    TRY(connect_socket(&channel->control, SOCK_SEQPACKET, &paths->control, error));
    /* A failure to send shows as a hang-up below. */
    send(channel->control, hello, sizeof *hello, MSG_NOSIGNAL);
    TRY(socket_wait(channel->control, POLLIN, deadline, error));
    imux_status outcome = receive_welcome(channel->control, welcome, arena_file, error);
    channel->got_retry = outcome == IMUX_UNAVAILABLE;
    TRY(outcome);
    TRY(connect_socket(&channel->nng, SOCK_STREAM, &paths->nng, error));
    TRY(framing_greet(channel->nng, deadline, error));
    TRY(channel_send_call(channel, WIRE_BIND, &welcome->token, sizeof welcome->token, error));
    TRY(channel_receive(channel, deadline, &reply, error));
    TRY(reply_outcome(&reply, error));
    free(reply.bytes);
    return IMUX_OK;
}

imux_status channel_open(struct channel *channel, const struct socket_paths *paths,
                         const struct wire_hello *hello, int64_t deadline, struct wire_welcome *welcome,
                         int *arena_file, imux_error *error)
{
    *channel = (struct channel){.control = -1, .nng = -1};
    *arena_file = -1;
    imux_status status = handshake(channel, paths, hello, deadline, welcome, arena_file, error);
    if (status == IMUX_OK)
        return IMUX_OK;
    if (*arena_file >= 0)
        close(*arena_file);
    *arena_file = -1;
    channel_shut(channel);
    channel_close(channel);
    if (status == IMUX_BROKER_LOST)
        return error_set(error, IMUX_UNAVAILABLE, "the broker at '%s' hung up", paths->control.sun_path);
    return status;
}

imux_status channel_send(const struct channel *channel, const void *record, size_t size, imux_error *error)
{
    return framing_send(channel->nng, 0, record, size, error);
}

imux_status channel_send_call(struct channel *channel, enum wire_type type, const void *argument, size_t size,
                              imux_error *error)
{
    size_t limit = type == WIRE_ADMIN ? WIRE_MAX_COMMAND : IMUX_MAX_NAME;
    if (size > limit + 1)
        return error_set(error, IMUX_INVALID_ARGUMENT, "a %s has at most %zu bytes, not %zu",
                         type == WIRE_ADMIN ? "command" : "name", limit, size - 1);
    size_t record_size = sizeof(struct wire_header) + size;
    struct wire_writer writer = {malloc(record_size), record_size, 0};
    if (!writer.bytes)
        return error_from_errno(error, "cannot allocate a call");
    wire_put(&writer,
             &(struct wire_header){.type = type, .number = type == WIRE_DESCRIBE ? WIRE_WITH_METADATA : 0},
             sizeof(struct wire_header));
    wire_put(&writer, argument, size);
    imux_status status = framing_send(channel->nng, ++channel->last_call, writer.bytes, writer.size, error);
    free(writer.bytes);
    return status;
}

imux_status channel_receive(const struct channel *channel, int64_t deadline, struct reply *reply,
                            imux_error *error)
{
    size_t size;
    TRY(framing_receive(channel->nng, channel->last_call, deadline, &reply->bytes, &size, error));
    reply->reader = (struct wire_reader){reply->bytes, size, false};
    return IMUX_OK;
}

imux_status reply_outcome(struct reply *reply, imux_error *error)
{
    imux_status status = wire_get_outcome(&reply->reader, error);
    if (status != IMUX_OK)
        free(reply->bytes);
    return status;
}

imux_status channel_read_wakeups(const struct channel *channel, bool drains, imux_error *error)
{
    for (;;) {
        imux_error close_reason;
        ssize_t size = recv(channel->control, &close_reason, sizeof close_reason, 0);
        if ((size < 0 && errno == EAGAIN) || (size == 1 && !drains))
            return IMUX_OK;
        if (size == sizeof close_reason)
            return error_set(error, close_reason.status == IMUX_EVICTED ? IMUX_EVICTED : IMUX_BROKER_LOST,
                             "%.*s", IMUX_MAX_MESSAGE, close_reason.message);
        if (size <= 0)
            return error_set(error, IMUX_BROKER_LOST, "the broker has died or hung up");
    }
}

static void shut(const struct channel *channel, int control_directions)
{
    if (channel->control >= 0)
        shutdown(channel->control, control_directions);
    if (channel->nng >= 0)
        shutdown(channel->nng, SHUT_RDWR);
}

void channel_shut(const struct channel *channel)
{
    shut(channel, SHUT_RDWR);
}

void channel_end(const struct channel *channel)
{
    shut(channel, SHUT_RD);
}

void channel_close(struct channel *channel)
{
    if (channel->control >= 0)
        close(channel->control);
    if (channel->nng >= 0)
        close(channel->nng);
    channel->control = channel->nng = -1;
}
