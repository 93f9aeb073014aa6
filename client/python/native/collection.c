#include "client/python/native/collection.h"

#include <fcntl.h>

#include "client/python/native/listeners.h"
#include "client/python/native/pending_request.h"
#include "shared/util/clock.h"

/*
 * The library does not see what Python does: a signal, a close, or another thread finishing a request whose
 * result it has already collected. So a wait returns this often to look for those.
 */
#define LONGEST_WAIT (40 * MILLISECOND)

static void complete(struct connection *self, imux_result *result)
{
    /* The model may have been reloaded with other inputs, and nobody need look at this result. */
    if (result->error.status == IMUX_INVALID_ARGUMENT || result->error.status == IMUX_NOT_FOUND)
        PyDict_Clear(self->converters);
    pending_request_complete(&self->requests, result);
}

/* imux_poll clears the descriptor's room event, so whichever thread calls it tells the event loops. */
static bool collect_one(struct connection *self)
{
    imux_result *result;
    bool has_result = imux_poll(self->client, &result, NULL) == IMUX_OK;
    if (has_result)
        complete(self, result);
    if (self->room_listeners && imux_progress(self->client) != self->room_seen)
        listeners_notify(&self->room_listeners);
    return has_result && !PyErr_Occurred();
}

bool collection_advance(struct connection *self, uint64_t seen, int64_t deadline)
{
    imux_error error;
    imux_status status;
    int timeout_ms = clock_ms_until(MIN(deadline, clock_now() + LONGEST_WAIT));
    WITHOUT_GIL(status = imux_wait_progress(self->client, seen, timeout_ms, &error));
    if (status != IMUX_TIMEOUT && succeeded(status, &error))
        collect_one(self);
    return !PyErr_Occurred() && connection_may_continue(self);
}

bool collection_drain(struct connection *self)
{
    while ((!list_is_empty(&self->requests.unfinished) || self->room_listeners) && collect_one(self))
        continue;
    return !PyErr_Occurred();
}

bool collection_await_change(struct connection *self, const uint64_t *count, uint64_t seen, int64_t deadline)
{
    for (bool in_time = true; in_time && *count == seen; in_time = clock_now() < deadline)
        if (!collection_advance(self, imux_progress(self->client), deadline))
            return false;
    return true;
}

/* Waits for a PendingRequest to end, or for `ended` to pass a number. Returns whether it did in time. */
PyObject *collection_wait(struct connection *self, PyObject *arguments)
{
    PyObject *awaited, *timeout;
    int timeout_ms;
    if (!PyArg_ParseTuple(arguments, "OO", &awaited, &timeout) || !timeout_from(timeout, &timeout_ms) ||
        !connection_enter(self))
        return NULL;
    bool is_request = Py_IS_TYPE(awaited, pending_request_type);
    const uint64_t *count = is_request ? &((struct pending_request *)awaited)->ended : &self->requests.ended;
    uint64_t seen = is_request ? 0 : PyLong_AsUnsignedLongLong(awaited);
    bool is_ok = collection_await_change(self, count, seen, clock_deadline(timeout_ms));
    connection_leave(self);
    return is_ok ? PyBool_FromLong(*count != seen) : NULL;
}

PyObject *collection_poll(struct connection *self, PyObject *unused)
{
    (void)unused;
    if (self->is_closed)
        return none();
    if (!connection_enter(self))
        return NULL;
    bool is_ok = collection_drain(self);
    connection_leave(self);
    return is_ok ? none() : NULL;
}

/* A duplicate, so that closing the client never closes what an event loop is watching. */
PyObject *collection_descriptor(struct connection *self, PyObject *unused)
{
    (void)unused;
    int descriptor;
    imux_error error;
    if (!connection_enter(self))
        return NULL;
    imux_status status = imux_descriptor(self->client, &descriptor, &error);
    if (status == IMUX_OK && (descriptor = fcntl(descriptor, F_DUPFD_CLOEXEC, 0)) < 0)
        status = error_from_errno(&error, "cannot duplicate the client's descriptor");
    connection_leave(self);
    return succeeded(status, &error) ? PyLong_FromLong(descriptor) : NULL;
}

/* Listeners that came earlier keep their older count, which can only call this one too soon. */
PyObject *collection_listen_for_room(struct connection *self, PyObject *arguments)
{
    unsigned long long seen;
    PyObject *listener;
    if (!PyArg_ParseTuple(arguments, "KO", &seen, &listener))
        return NULL;
    if (!self->client || imux_progress(self->client) != seen)
        return PyObject_CallNoArgs(listener);
    if (!self->room_listeners)
        self->room_seen = seen;
    return listeners_add(&self->room_listeners, listener);
}

PyObject *collection_progress(struct connection *self, PyObject *unused)
{
    (void)unused;
    return PyLong_FromUnsignedLongLong(imux_progress(self->client));
}
