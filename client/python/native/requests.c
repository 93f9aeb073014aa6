#include "client/python/native/requests.h"

#include <math.h>

#include "client/python/native/collection.h"
#include "client/python/native/pending_request.h"
#include "client/python/native/request_builder.h"
#include "client/python/native/tensor.h"
#include "shared/util/clock.h"

/* No event tells of a broker's return, so a call with a time limit tries to connect this often. */
#define BROKER_RETRY (10 * MILLISECOND)

enum argument {
    MODEL,
    CONVERTER,
    INPUTS,
    OUTPUTS,
    TIMEOUT,
    RETURNS,
    UNORDERED,
    DEADLINE,
    LATEST_ONLY,
    STREAM,
    ARGUMENT_COUNT,
    TICKET = ARGUMENT_COUNT /* try_submit alone has it */
};

struct call {
    int timeout_ms;
    enum returns returns;
    imux_ticket ticket;
    struct request_builder builder;
};

typedef PyObject *call_runner(struct connection *self, struct call *call);

static bool deadline_from(PyObject *seconds, uint64_t *deadline_us)
{
    double limit;
    if (!seconds_from(seconds, &limit))
        return false;
    /* The library's 0 means none. */
    *deadline_us = limit < UINT32_MAX ? (uint64_t)fmax(1, round(limit * 1e6)) : 0;
    return true;
}

static bool latest_only_from(PyObject *number, uint32_t *latest_only)
{
    long value = PyLong_AsLong(number);
    *latest_only = (uint32_t)value;
    if (*latest_only != value && !PyErr_Occurred())
        raise_status(IMUX_INVALID_ARGUMENT, "latest_only is %ld, expected 0 to %u", value, UINT32_MAX);
    return *latest_only == value;
}

static bool read_settings(PyObject *const *arguments, struct call *call)
{
    imux_request *request = &call->builder.request;
    if (!returns_from(arguments[RETURNS], &call->returns) ||
        !timeout_from(arguments[TIMEOUT], &call->timeout_ms))
        return false;
    /* Otherwise the library waits for a broker as long as for connecting, whatever this call's limit. */
    request->no_wait = call->timeout_ms != IMUX_FOREVER;
    request->stream = PyLong_AsVoidPtr(arguments[STREAM]);
    request->output_memory = call->returns == RETURNS_DEVICE ? IMUX_DEVICE : IMUX_HOST;
    request->outputs_stay = call->returns == RETURNS_RESIDENT;
    request->unordered = arguments[UNORDERED] == Py_True;
    return deadline_from(arguments[DEADLINE], &request->deadline_us) &&
           latest_only_from(arguments[LATEST_ONLY], &request->latest_only);
}

static bool compose(struct connection *self, PyObject *const *arguments, struct call *call)
{
    request_builder_begin(&call->builder);
    return read_settings(arguments, call) &&
           request_builder_compose(&call->builder, self, arguments[MODEL], arguments[CONVERTER],
                                   arguments[INPUTS], arguments[OUTPUTS]);
}

static PyObject *run(struct connection *self, PyObject *const *arguments, Py_ssize_t count, bool has_ticket,
                     call_runner *runner)
{
    if (count != ARGUMENT_COUNT + has_ticket)
        return PyErr_Format(PyExc_TypeError, "expected %d arguments", ARGUMENT_COUNT + has_ticket);
    struct call call;
    call.ticket = has_ticket ? PyLong_AsUnsignedLongLong(arguments[TICKET]) : 0;
    if (has_ticket && PyErr_Occurred())
        return NULL;
    if (!connection_enter(self))
        return NULL;
    PyObject *answer = compose(self, arguments, &call) ? runner(self, &call) : NULL;
    request_builder_release(&call.builder);
    connection_leave(self);
    return answer;
}

static bool submit_when_there_is_room(struct connection *self, const struct call *call, imux_id *id)
{
    for (int64_t deadline = clock_deadline(call->timeout_ms);;) {
        imux_error error;
        imux_status status;
        uint64_t seen = imux_progress(self->client);
        WITHOUT_GIL(status = imux_submit(self->client, &call->builder.request, id, &error));
        bool is_unavailable = status == IMUX_UNAVAILABLE && call->builder.request.no_wait;
        if ((status != IMUX_WOULD_BLOCK && !is_unavailable) || call->timeout_ms == 0)
            return succeeded(status, &error);
        int64_t now = clock_now();
        if (now >= deadline)
            return raise_status(is_unavailable ? status : IMUX_TIMEOUT, "not sent within %d ms: %s",
                                call->timeout_ms, error.message);
        if (!collection_advance(self, seen, is_unavailable ? now + BROKER_RETRY : deadline))
            return false;
    }
}

static struct pending_request *create_pending(struct connection *self, struct call *call)
{
    /* Outputs that nobody collects would fill the arena, and fail later requests. */
    struct pending_request *pending =
        collection_drain(self) ? pending_request_create(&self->requests, call->returns) : NULL;
    call->builder.request.user = pending;
    call->builder.request.ticket = &call->ticket;
    return pending;
}

static PyObject *submit_and_wait(struct connection *self, struct call *call)
{
    struct pending_request *pending = create_pending(self, call);
    if (!pending)
        return NULL;
    if (submit_when_there_is_room(self, call, &pending->id))
        return &pending->base;
    imux_withdraw(self->client, &call->ticket);
    pending_request_discard(pending);
    return NULL;
}

/* The whole window is promised to a client of one model, and to a call that could time out. */
static PyObject *submit(struct connection *self, struct call *call)
{
    call->builder.request.leaves_room = call->timeout_ms == IMUX_FOREVER && PyDict_Size(self->converters) > 1;
    return submit_and_wait(self, call);
}

static PyObject *submit_leaving_room(struct connection *self, struct call *call)
{
    call->builder.request.leaves_room = true;
    return submit_and_wait(self, call);
}

/* imux_infer collects no other results, which would then hold the room that this one's outputs need. */
static PyObject *infer_while_collecting(struct connection *self, struct call *call)
{
    int64_t deadline = clock_deadline(call->timeout_ms);
    struct pending_request *pending = (struct pending_request *)submit_leaving_room(self, call);
    if (!pending)
        return NULL;
    bool is_ok = collection_await_change(self, &pending->ended, 0, deadline);
    if (!pending->ended)
        imux_cancel(self->client, pending->id, NULL);
    if (is_ok && !pending->ended)
        is_ok = raise_status(IMUX_TIMEOUT, "no result within %d ms", call->timeout_ms);
    PyObject *outputs = is_ok ? pending_request_outputs(pending, NULL) : NULL;
    Py_DECREF(&pending->base);
    return outputs;
}

static PyObject *infer(struct connection *self, struct call *call)
{
    if (!list_is_empty(&self->requests.unfinished))
        return infer_while_collecting(self, call);
    imux_result *result;
    imux_error error;
    imux_status status;
    WITHOUT_GIL(status = imux_infer(self->client, &call->builder.request, call->timeout_ms, &result, &error));
    PyObject *outputs = succeeded(status, &error) ? outputs_from(result, call->returns) : NULL;
    imux_result_release(result);
    return outputs;
}

static PyObject *try_submit(struct connection *self, struct call *call)
{
    struct pending_request *pending = create_pending(self, call);
    if (!pending)
        return NULL;
    imux_error error;
    imux_status status;
    call->builder.request.leaves_room = true;
    WITHOUT_GIL(status = imux_submit(self->client, &call->builder.request, &pending->id, &error));
    if (status == IMUX_OK)
        return &pending->base;
    pending_request_discard(pending);
    return status == IMUX_WOULD_BLOCK || succeeded(status, &error) ? PyLong_FromUnsignedLongLong(call->ticket)
                                                                   : NULL;
}

PyObject *request_infer(struct connection *self, PyObject *const *arguments, Py_ssize_t count)
{
    return run(self, arguments, count, false, infer);
}

PyObject *request_submit(struct connection *self, PyObject *const *arguments, Py_ssize_t count)
{
    return run(self, arguments, count, false, submit);
}

PyObject *request_submit_leaving_room(struct connection *self, PyObject *const *arguments, Py_ssize_t count)
{
    return run(self, arguments, count, false, submit_leaving_room);
}

PyObject *request_try_submit(struct connection *self, PyObject *const *arguments, Py_ssize_t count)
{
    return run(self, arguments, count, true, try_submit);
}

PyObject *request_withdraw(struct connection *self, PyObject *number)
{
    imux_ticket ticket = PyLong_AsUnsignedLongLong(number);
    if (PyErr_Occurred())
        return NULL;
    imux_withdraw(self->client, &ticket);
    return none();
}

PyObject *request_cancel(struct connection *self, PyObject *arguments)
{
    struct pending_request *pending;
    if (!PyArg_ParseTuple(arguments, "O!", pending_request_type, &pending))
        return NULL;
    if (pending->ended || self->is_closed)
        return none();
    if (!connection_enter(self))
        return NULL;
    /* Entering ends a pending request from before a fork. Any other failure means that it is about to end. */
    if (!pending->ended)
        WITHOUT_GIL(imux_cancel(self->client, pending->id, NULL));
    connection_leave(self);
    return none();
}

PyObject *request_allocate(struct connection *self, PyObject *arguments)
{
    imux_tensor tensor = {.name = NULL};
    PyObject *shape;
    if (!PyArg_ParseTuple(arguments, "iOp", &tensor.dtype, &shape, &tensor.memory) ||
        !shape_from(shape, &tensor) || !connection_enter(self))
        return NULL;
    imux_error error;
    imux_status status;
    /* Requests that have ended unnoticed still hold their inputs. */
    bool is_drained = collection_drain(self);
    if (is_drained)
        WITHOUT_GIL(status = imux_alloc(self->client, &tensor, &error));
    connection_leave(self);
    return is_drained && succeeded(status, &error) ? tensor_adopt(&tensor) : NULL;
}
