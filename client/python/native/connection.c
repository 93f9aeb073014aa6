#include "client/python/native/connection.h"
#include "client/python/native/listeners.h"
#include "client/python/native/loan_list.h"

static unsigned forks;

void connection_count_fork(void)
{
    forks++;
}

static bool is_open(const struct connection *self)
{
    return !self->is_closed || raise_status(IMUX_INVALID_STATE, "the client is closed");
}

bool connection_may_continue(const struct connection *self)
{
    return PyErr_CheckSignals() == 0 && is_open(self);
}

/* The exception waits in the thread's state for succeeded(). */
static bool is_interrupted(void *self)
{
    PyGILState_STATE state = PyGILState_Ensure();
    bool stops = !connection_may_continue(self);
    PyGILState_Release(state);
    return stops;
}

/* A forked child has none of its parent's requests, nor its other threads. */
static void reset_after_fork(struct connection *self)
{
    static const imux_error reason = {IMUX_INVALID_STATE, false, "the request belongs to the parent process"};
    if (self->forks == forks)
        return;
    self->forks = forks;
    self->callers = 0;
    Py_CLEAR(self->room_listeners);
    list_for_each(struct pending_request, pending, &self->requests.unfinished, link)
        Py_CLEAR(pending->listeners);
    pending_requests_fail_all(&self->requests, &reason);
}

static void close_client(struct connection *self)
{
    static const imux_error reason = {IMUX_INVALID_STATE, false,
                                      "the client was closed before the result arrived"};
    loan_list_reclaim_all(self->loans);
    /* Closing may wait for the GPU, and meanwhile another thread may come here. */
    imux_client *client = self->client;
    PyObject *loans = self->loans;
    self->client = NULL;
    self->loans = NULL;
    if (client)
        WITHOUT_GIL(imux_close(client));
    Py_XDECREF(loans);
    pending_requests_fail_all(&self->requests, &reason);
    listeners_notify(&self->room_listeners);
}

static bool open_client(struct connection *self)
{
    imux_client *client;
    imux_error error;
    imux_status status;
    WITHOUT_GIL(status = imux_connect(&self->options, self->connect_timeout_ms, &client, &error));
    if (self->client)
        imux_close(client); /* another thread was quicker */
    else
        self->client = client;
    return succeeded(status, &error);
}

bool connection_enter(struct connection *self)
{
    reset_after_fork(self);
    if (!is_open(self))
        return false;
    self->callers++;
    if (self->client || open_client(self))
        return true;
    connection_leave(self);
    return false;
}

void connection_leave(struct connection *self)
{
    /* There are none if a signal handler forked during the call. */
    self->callers -= self->callers > 0;
    if (self->is_closed && self->callers == 0)
        close_client(self);
}

void connection_init(struct connection *self)
{
    self->options.interrupted = is_interrupted;
    self->options.user = self;
    self->forks = forks;
    list_init(&self->requests.unfinished);
}

void connection_close(struct connection *self)
{
    reset_after_fork(self);
    self->is_closed = true;
    if (self->callers == 0)
        close_client(self);
}
