/* The handshake step by step, on bare sockets, so that a test can stop anywhere in it. */
#pragma once

#include <endian.h>

#include "tests/system/raw_client.h"

static const char plain_greeting[8] = {0, 'S', 'P', 0, 0, 0x30};

static inline int plain_connect(int type, struct sockaddr_un address)
{
    int connected = socket(AF_UNIX, type, 0);
    require(connect(connected, (struct sockaddr *)&address, sizeof address) == 0);
    return connected;
}

static inline int plain_control(void)
{
    return plain_connect(SOCK_SEQPACKET, broker_paths().control);
}

static inline int plain_dial(void)
{
    return plain_connect(SOCK_STREAM, broker_paths().nng);
}

static inline void plain_write(int socket, const void *bytes, size_t size)
{
    require(send(socket, bytes, size, MSG_NOSIGNAL) == (ssize_t)size);
}

/* Returns the control socket. The arena's descriptor is dropped. */
static inline int plain_welcome(struct wire_welcome *welcome)
{
    int control = send_hello(&(struct wire_hello){.version = WIRE_VERSION}, sizeof(struct wire_hello));
    require(recv(control, welcome, sizeof *welcome, MSG_TRUNC) == sizeof *welcome);
    return control;
}

static inline int plain_pipe(void)
{
    char answer[sizeof plain_greeting];
    int lane = plain_dial();
    plain_write(lane, plain_greeting, sizeof plain_greeting);
    require(recv(lane, answer, sizeof answer, MSG_WAITALL) == sizeof answer);
    return lane;
}

struct __attribute__((packed)) plain_frame {
    uint8_t type;
    uint64_t size;
    uint32_t request_id;
};

/* Announces a record of `size` bytes. */
static inline void plain_start_frame(int lane, size_t size)
{
    struct plain_frame frame = {1, htobe64(sizeof frame.request_id + size), htobe32(0x80000001)};
    plain_write(lane, &frame, sizeof frame);
}

static inline void plain_send_bind(int lane, uint64_t token)
{
    struct bind_record bind = {{.type = WIRE_BIND}, token};
    plain_start_frame(lane, sizeof bind);
    plain_write(lane, &bind, sizeof bind);
}

static inline void plain_expect_success(int lane)
{
    struct __attribute__((packed)) {
        struct plain_frame frame;
        uint32_t status;
    } reply;
    require(recv(lane, &reply, sizeof reply, MSG_WAITALL) == sizeof reply && reply.status == IMUX_OK);
}

static inline void plain_bind(int lane, uint64_t token)
{
    plain_send_bind(lane, token);
    plain_expect_success(lane);
}

/* Whether the broker closes its end without another byte. Closes ours. */
static inline bool hangs_up(int socket)
{
    char byte;
    bool is_over =
        poll(&(struct pollfd){socket, POLLIN, 0}, 1, PATIENCE_MS) == 1 && recv(socket, &byte, 1, 0) <= 0;
    close(socket);
    return is_over;
}
