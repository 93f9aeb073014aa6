#include "client/python/native/connection.h"

#include <structmember.h>

#include "client/python/native/collection.h"
#include "client/python/native/loans.h"
#include "client/python/native/metadata.h"
#include "client/python/native/pending_request.h"
#include "client/python/native/requests.h"
#include "client/python/native/weights.h"

PyTypeObject *connection_type;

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
    self->callers = self->sleepers = 0;
    self->has_collector = false;
    list_for_each(struct pending_request, pending, &self->pending_requests, link)
        Py_CLEAR(pending->listeners);
    pending_requests_fail_all(self, &reason);
}

static void close_client(struct connection *self)
{
    static const imux_error reason = {IMUX_INVALID_STATE, false,
                                      "the client was closed before the result arrived"};
    loans_reclaim_all(self);
    /* Closing may wait for the GPU, and meanwhile another thread may come here. */
    imux_client *client = self->client;
    PyObject *loans = self->loans;
    self->client = NULL;
    self->loans = NULL;
    if (client)
        WITHOUT_GIL(imux_close(client));
    Py_XDECREF(loans);
    pending_requests_fail_all(self, &reason);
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

static PyObject *connection_open(struct connection *self, PyObject *unused)
{
    (void)unused;
    if (!connection_enter(self))
        return NULL;
    connection_leave(self);
    return none();
}

static PyObject *connection_close(struct connection *self, PyObject *unused)
{
    (void)unused;
    reset_after_fork(self);
    self->is_closed = true;
    if (self->callers == 0)
        close_client(self);
    return PyErr_Occurred() ? NULL : none();
}

static PyObject *connection_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
    (void)keywords;
    imux_options options = {.interrupted = is_interrupted};
    PyObject *timeout;
    int timeout_ms;
    if (!PyArg_ParseTuple(arguments, "zOzz:connect", &options.socket, &timeout, &options.name,
                          &options.class_name) ||
        !timeout_from(timeout, &timeout_ms))
        return NULL;
    struct connection *self = (struct connection *)PyType_GenericAlloc(type, 0);
    if (!self)
        return NULL;
    self->options = options;
    self->options.user = self;
    self->settings = Py_NewRef(arguments);
    self->connect_timeout_ms = timeout_ms;
    self->forks = forks;
    list_init(&self->pending_requests);
    if (!(self->converters = PyDict_New()))
        Py_CLEAR(self);
    return (PyObject *)self;
}

static void connection_free(struct connection *self)
{
    reset_after_fork(self);
    close_client(self);
    Py_XDECREF(self->converters);
    Py_DECREF(self->settings);
    object_free(self);
}

static PyMethodDef methods[] = {{"open", METHOD(connection_open), METH_NOARGS, NULL},
                                {"close", METHOD(connection_close), METH_NOARGS, NULL},
                                {"models", METHOD(metadata_models), METH_NOARGS, NULL},
                                {"describe", METHOD(metadata_signature), METH_VARARGS, NULL},
                                {"allocate", METHOD(request_allocate), METH_VARARGS, NULL},
                                {"infer", METHOD(request_infer), METH_FASTCALL, NULL},
                                {"submit", METHOD(request_submit), METH_FASTCALL, NULL},
                                {"cancel", METHOD(request_cancel), METH_VARARGS, NULL},
                                {"lend", METHOD(loans_lend), METH_VARARGS, NULL},
                                {"reclaim", METHOD(loans_reclaim), METH_VARARGS, NULL},
                                {"update_weights", METHOD(weights_update), METH_VARARGS, NULL},
                                {"wait", METHOD(collection_wait), METH_VARARGS, NULL},
                                {"poll", METHOD(collection_poll), METH_NOARGS, NULL},
                                {"descriptor", METHOD(collection_descriptor), METH_NOARGS, NULL},
                                {NULL}};

static PyMemberDef members[] = {
    {"ended", T_ULONGLONG, offsetof(struct connection, ended), READONLY, NULL},
    {"converters", T_OBJECT_EX, offsetof(struct connection, converters), READONLY, NULL},
    {NULL}};

static PyType_Slot slots[] = {{Py_tp_new, connection_new},
                              {Py_tp_dealloc, connection_free},
                              {Py_tp_methods, methods},
                              {Py_tp_members, members},
                              {0}};

PyType_Spec connection_spec = {"infermux._native.Connection", sizeof(struct connection), 0,
                               Py_TPFLAGS_DEFAULT, slots};
