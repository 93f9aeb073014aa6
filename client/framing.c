#include "client/framing.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "shared/protocol/sp_frame.h"
#include "shared/util/clock.h"
#include "shared/util/error.h"
#include "shared/util/util.h"

/* The broker never stops receiving, so a message that stalls for this long means that it has stopped. */
enum { STALL_MS = 30000 };

#define MAX_REPLY GIB

imux_status socket_wait(int socket, short events, int64_t deadline, imux_error *error)
{
    for (;;) {
        int ready = poll(&(struct pollfd){.fd = socket, .events = events}, 1, clock_ms_until(deadline));
        if (ready > 0)
            return IMUX_OK;
        if (ready == 0)
            return error_set(error, IMUX_TIMEOUT, "the broker did not answer in time");
        if (errno != EINTR)
            return error_from_errno(error, "cannot wait for the broker");
    }
}

static imux_status lost(imux_error *error)
{
    return error_set(error, IMUX_BROKER_LOST, "the connection to the broker was lost");
}

static imux_status wait_out_stall(int socket, short events, imux_error *error)
{
    if (errno != EAGAIN)
        return lost(error);
    if (socket_wait(socket, events, clock_deadline(STALL_MS), error) != IMUX_OK)
        return error_set(error, IMUX_BROKER_LOST, "the broker has stalled in the middle of a message");
    return IMUX_OK;
}

static imux_status send_all(int socket, struct iovec parts[2], imux_error *error)
{
    while (parts[0].iov_len + parts[1].iov_len > 0) {
        ssize_t sent = sendmsg(socket, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, MSG_NOSIGNAL);
        if (sent < 0)
            TRY(wait_out_stall(socket, POLLOUT, error));
        for (int i = 0; i < 2 && sent > 0; i++) {
            size_t taken = MIN((size_t)sent, parts[i].iov_len);
            parts[i] = (struct iovec){(char *)parts[i].iov_base + taken, parts[i].iov_len - taken};
            sent -= (ssize_t)taken;
        }
    }
    return IMUX_OK;
}

static imux_status receive_all(int socket, void *bytes, size_t size, imux_error *error)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = recv(socket, (char *)bytes + done, size - done, 0);
        if (got == 0)
            return lost(error);
        if (got < 0)
            TRY(wait_out_stall(socket, POLLIN, error));
        else
            done += (size_t)got;
    }
    return IMUX_OK;
}

imux_status framing_greet(int socket, int64_t deadline, imux_error *error)
{
    char greeting[SP_GREETING_SIZE] = SP_REQ_GREETING;
    TRY(send_all(socket, (struct iovec[2]){{greeting, sizeof greeting}}, error));
    TRY(socket_wait(socket, POLLIN, deadline, error));
    TRY(receive_all(socket, greeting, sizeof greeting, error));
    if (memcmp(greeting, SP_REP_GREETING, sizeof greeting) != 0)
        return error_set(error, IMUX_PROTOCOL_ERROR, "the broker's second socket is not an nng REP socket");
    return IMUX_OK;
}

imux_status framing_send(int socket, uint32_t request_id, const void *body, size_t size, imux_error *error)
{
    struct sp_frame frame = sp_frame_make(request_id, size);
    return send_all(socket, (struct iovec[2]){{&frame, sizeof frame}, {(void *)body, size}}, error);
}

static imux_status receive_body(int socket, const struct sp_frame *frame, uint32_t *request_id, char **body,
                                size_t *size, imux_error *error)
{
    if (!sp_frame_read(frame, MAX_REPLY, request_id, size) || *size == 0)
        return error_set(error, IMUX_PROTOCOL_ERROR, "the broker sent a malformed frame");
    *body = malloc(*size);
    if (!*body)
        return error_from_errno(error, "cannot take a reply of %zu bytes", *size);
    imux_status status = receive_all(socket, *body, *size, error);
    if (status != IMUX_OK)
        free(*body);
    return status;
}

imux_status framing_receive(int socket, uint32_t request_id, int64_t deadline, char **body, size_t *size,
                            imux_error *error)
{
    for (;;) {
        struct sp_frame frame;
        uint32_t answered;
        TRY(socket_wait(socket, POLLIN, deadline, error));
        TRY(receive_all(socket, &frame, sizeof frame, error));
        TRY(receive_body(socket, &frame, &answered, body, size, error));
        if (answered == (request_id & ~SP_LAST_HOP))
            return IMUX_OK;
        free(*body);
    }
}
