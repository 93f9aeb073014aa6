#include "client/python/native/collection.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/syscall.h>

#include "client/python/native/pending_request.h"
#include "shared/util/clock.h"

/* Shorter than the period of `interrupted`, so that no signal handler runs inside the collector's turn. */
#define LONGEST_TURN (40 * MILLISECOND)

static void wake_sleepers(struct connection *self)
{
    self->turns++;
    if (self->sleepers > 0)
        syscall(SYS_futex, &self->turns, FUTEX_WAKE_PRIVATE, INT_MAX);
}

static void sleep_through_turn(struct connection *self, int timeout_ms)
{
    struct timespec length = clock_timespec(timeout_ms * MILLISECOND);
    uint32_t turn = self->turns;
    self->sleepers++;
    WITHOUT_GIL(syscall(SYS_futex, &self->turns, FUTEX_WAIT_PRIVATE, turn, &length));
    self->sleepers--;
}

static bool complete(struct connection *self, imux_result *result)
{
    /* The model may have been reloaded with other inputs, and nobody need look at this result. */
    if (result->error.status == IMUX_INVALID_ARGUMENT || result->error.status == IMUX_NOT_FOUND)
        PyDict_Clear(self->converters);
    return pending_request_complete(&self->requests, result);
}

static bool take_turn(struct connection *self, int timeout_ms)
{
    imux_result *result;
    imux_error error;
    imux_status status;
    self->has_collector = true;
    WITHOUT_GIL(status = imux_wait(self->client, timeout_ms, &result, &error));
    self->has_collector = false;
    bool is_ok = status == IMUX_TIMEOUT || (succeeded(status, &error) && complete(self, result));
    wake_sleepers(self);
    return is_ok;
}

bool collection_advance(struct connection *self, int64_t deadline)
{
    int timeout_ms = clock_ms_until(MIN(deadline, clock_now() + LONGEST_TURN));
    if (self->has_collector)
        sleep_through_turn(self, timeout_ms);
    else if (!take_turn(self, timeout_ms))
        return false;
    return connection_may_continue(self);
}

bool collection_drain(struct connection *self)
{
    imux_result *result;
    while (!self->has_collector && !list_is_empty(&self->requests.unfinished) &&
           imux_poll(self->client, &result, NULL) == IMUX_OK)
        if (!complete(self, result))
            return false;
    return true;
}

static bool wait_for_change(struct connection *self, const uint64_t *count, uint64_t seen, int64_t deadline)
{
    for (bool in_time = true; in_time && *count == seen; in_time = clock_now() < deadline)
        if (!collection_advance(self, deadline))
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
    bool is_ok = wait_for_change(self, count, seen, clock_deadline(timeout_ms));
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
