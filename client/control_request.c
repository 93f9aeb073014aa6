#include "client/control_request.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "client/framing.h"
#include "shared/protocol/packet.h"
#include "shared/util/clock.h"
#include "shared/util/error.h"

static imux_status send_request(const struct connection *connection, const struct control_request *request,
                                int reply_socket, imux_error *error)
{
    struct packet_files files = {{reply_socket, request->file}, false};
    if (packet_send(connection->channel.control, &request->message, sizeof request->message, files))
        return IMUX_OK;
    if (errno == EPIPE || errno == ECONNRESET || errno == ENOTCONN)
        return error_set(error, IMUX_BROKER_LOST, "the broker has died or hung up");
    return error_from_errno(error, "cannot pass the memory to the broker");
}

static imux_status await_reply(int socket, struct control_request *request, int64_t deadline,
                               imux_error *error)
{
    struct wire_control_reply *reply = &request->reply;
    struct packet_files files;
    TRY(socket_wait(socket, POLLIN, deadline, error));
    if (packet_receive(socket, reply, sizeof *reply, &files) != sizeof *reply)
        return error_set(error, IMUX_BROKER_LOST, "the broker hung up without answering");
    request->reply_file = files.files[0];
    if (files.were_dropped)
        return error_set(error, IMUX_SYSTEM_ERROR, "cannot receive a descriptor: too many open files");
    return error_adopt(&reply->error, reply->error.status) == IMUX_OK ? IMUX_OK
                                                                      : error_copy(error, &reply->error);
}

static imux_status await_interruptibly(imux_client *client, int socket, struct control_request *request,
                                       int64_t deadline, imux_error *error)
{
    for (;;) {
        int64_t stop =
            request->message.action == WIRE_RECLAIM ? deadline : client_attempt_deadline(client, deadline);
        imux_error failure;
        pthread_mutex_unlock(&client->lock);
        imux_status status = await_reply(socket, request, stop, &failure);
        pthread_mutex_lock(&client->lock);
        if (status != IMUX_TIMEOUT || stop == deadline)
            return status == IMUX_OK ? IMUX_OK : error_copy(error, &failure);
        TRY(client_check_interruption(client, error));
    }
}

/* The reply gets a socket of its own, since wake-ups, and other threads, use the control socket. */
imux_status control_request_run(const struct connection *connection, struct control_request *request,
                                int64_t deadline, imux_error *error)
{
    int pair[2];
    request->reply_file = -1;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair) != 0)
        return error_from_errno(error, "cannot create a socket");
    imux_status status = send_request(connection, request, pair[1], error);
    close(pair[1]);
    if (status == IMUX_OK)
        status = await_interruptibly(connection->client, pair[0], request, deadline, error);
    close(pair[0]);
    return status;
}
