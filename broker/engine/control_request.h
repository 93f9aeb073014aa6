/*
 * What a client asks on the control socket, because it is slow or needs descriptors. The updater carries out
 * weight updates, and the reclaimer all the others.
 */
#pragma once

#include "broker/engine/engine.h"
#include "shared/protocol/packet.h"

/* It keeps its client alive, through the client's `control_requests`. */
struct control_request {
    struct list link; /* for the thread that takes it */
    struct client *client;
    struct wire_control_request asked;
    int file;         /* the one that came with it, or -1 */
    int reply_socket; /* likewise */
};

/* `file` is sent along, unless it is -1. Returns false if the client no longer waits. Without the lock. */
bool control_request_reply(const struct control_request *request, const struct wire_control_reply *reply,
                           int file);

/* Closes its descriptors, releases its client and frees it. Without the lock. */
void control_request_destroy(struct control_request *request, struct engine *engine);
