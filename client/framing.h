/*
 * nng's ipc transport, as a REQ socket speaks it. libnng itself starts threads and aborts in a forked child.
 * Sockets are non-blocking; a peer that has gone gives IMUX_BROKER_LOST.
 */
#pragma once

#include "shared/abi/public_types.h"

/* Waits until `socket` is ready for the poll `events`, or gives IMUX_TIMEOUT. */
imux_status socket_wait(int socket, short events, int64_t deadline, imux_error *error);

imux_status framing_greet(int socket, int64_t deadline, imux_error *error);

/* After a failure part of the message may have gone, so the socket is of no more use. */
imux_status framing_send(int socket, uint32_t request_id, const void *body, size_t size, imux_error *error);

/*
 * Skips replies to earlier requests. The caller frees `*body`. The socket stays usable after IMUX_TIMEOUT,
 * and after no other failure.
 */
imux_status framing_receive(int socket, uint32_t request_id, int64_t deadline, char **body, size_t *size,
                            imux_error *error);
