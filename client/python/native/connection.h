/* An imux_client that connects on first use, and may be closed while it is in use. */
#pragma once

#include "client/python/native/binding.h"
#include "client/python/native/pending_request.h"

/* The GIL guards it. */
struct connection {
    PyObject base;
    imux_client *client;
    imux_options options;
    PyObject *settings; /* owns the strings of `options` */
    int connect_timeout_ms;

    bool is_closed;
    size_t callers;
    unsigned forks; /* how many forks this process had behind it when the rest was last valid */

    PyObject *converters; /* a dict by model, for Python to fill; emptied when it may be out of date */
    PyObject *loans;      /* NULL, or a list of Tensors, each with its buffer and its memory's owner */

    struct pending_set requests;
    PyObject *room_listeners; /* NULL, or what to call once imux_progress has left `room_seen` */
    uint64_t room_seen;
};

/* For a zeroed one whose `options` have their strings. */
void connection_init(struct connection *self);

/* Calls in progress fail, and the last to leave closes the client. */
void connection_close(struct connection *self);

/* `client` may be used between these two. Leaving keeps any exception. */
bool connection_enter(struct connection *self);
void connection_leave(struct connection *self);

/* Runs signal handlers, and fails if one raises or the connection has been closed. */
bool connection_may_continue(const struct connection *self);

void connection_count_fork(void);
