/*
 * What imux_descriptor gives an event loop: an epoll of the control socket and an eventfd. The socket alone
 * would not do, since a thread in imux_infer may take the wake-up for a result of imux_submit.
 */
#pragma once

#include "shared/abi/public_types.h"

/* Each is -1 while there is none. */
struct descriptor {
    int epoll, event, socket;
    bool is_signalled;
};

#define DESCRIPTOR_CLOSED ((struct descriptor){.epoll = -1, .event = -1, .socket = -1})

static inline bool descriptor_is_open(const struct descriptor *descriptor)
{
    return descriptor->epoll >= 0;
}

/* `socket` may be -1, and stays the caller's. */
imux_status descriptor_open(struct descriptor *descriptor, int socket, imux_error *error);

/* May be repeated. */
void descriptor_close(struct descriptor *descriptor);

/* These two need an open descriptor. */

/* Replaces the socket. False if the new one cannot be added. */
bool descriptor_set_socket(struct descriptor *descriptor, int socket);

/* While it is signalled, the descriptor is readable whatever the socket says. */
void descriptor_signal(struct descriptor *descriptor, bool is_signalled);
