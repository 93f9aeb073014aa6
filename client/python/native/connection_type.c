#include "client/python/native/connection_type.h"

#include <structmember.h>

#include "client/python/native/collection.h"
#include "client/python/native/loans.h"
#include "client/python/native/metadata.h"
#include "client/python/native/requests.h"
#include "client/python/native/weights.h"

PyTypeObject *connection_type;

static PyObject *open_method(struct connection *self, PyObject *unused)
{
    (void)unused;
    if (!connection_enter(self))
        return NULL;
    connection_leave(self);
    return none();
}

static PyObject *close_method(struct connection *self, PyObject *unused)
{
    (void)unused;
    connection_close(self);
    return PyErr_Occurred() ? NULL : none();
}

static PyObject *connection_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
    (void)keywords;
    imux_options options = {.socket = NULL};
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
    self->settings = Py_NewRef(arguments);
    self->connect_timeout_ms = timeout_ms;
    connection_init(self);
    if (!(self->converters = PyDict_New()))
        Py_CLEAR(self);
    return (PyObject *)self;
}

static void connection_free(struct connection *self)
{
    connection_close(self);
    Py_XDECREF(self->converters);
    Py_DECREF(self->settings);
    object_free(self);
}

static PyMethodDef methods[] = {
    {"open", METHOD(open_method), METH_NOARGS, NULL},
    {"close", METHOD(close_method), METH_NOARGS, NULL},
    {"models", METHOD(metadata_models), METH_NOARGS, NULL},
    {"describe", METHOD(metadata_signature), METH_VARARGS, NULL},
    {"metadata", METHOD(metadata_pairs), METH_VARARGS, NULL},
    {"output_room", METHOD(metadata_output_room), METH_VARARGS, NULL},
    {"allocate", METHOD(request_allocate), METH_VARARGS, NULL},
    {"infer", METHOD(request_infer), METH_FASTCALL, NULL},
    {"submit", METHOD(request_submit), METH_FASTCALL, NULL},
    {"submit_leaving_room", METHOD(request_submit_leaving_room), METH_FASTCALL, NULL},
    {"try_submit", METHOD(request_try_submit), METH_FASTCALL, NULL},
    {"withdraw", METHOD(request_withdraw), METH_O, NULL},
    {"cancel", METHOD(request_cancel), METH_VARARGS, NULL},
    {"lend", METHOD(loans_lend), METH_VARARGS, NULL},
    {"reclaim", METHOD(loans_reclaim), METH_VARARGS, NULL},
    {"update_weights", METHOD(weights_update), METH_VARARGS, NULL},
    {"wait", METHOD(collection_wait), METH_VARARGS, NULL},
    {"poll", METHOD(collection_poll), METH_NOARGS, NULL},
    {"progress", METHOD(collection_progress), METH_NOARGS, NULL},
    {"listen_for_room", METHOD(collection_listen_for_room), METH_VARARGS, NULL},
    {"descriptor", METHOD(collection_descriptor), METH_NOARGS, NULL},
    {NULL}};

static PyMemberDef members[] = {
    {"ended", T_ULONGLONG, offsetof(struct connection, requests.ended), READONLY, NULL},
    {"converters", T_OBJECT_EX, offsetof(struct connection, converters), READONLY, NULL},
    {NULL}};

static PyType_Slot slots[] = {{Py_tp_new, connection_new},
                              {Py_tp_dealloc, connection_free},
                              {Py_tp_methods, methods},
                              {Py_tp_members, members},
                              {0}};

PyType_Spec connection_spec = {"infermux._native.Connection", sizeof(struct connection), 0,
                               Py_TPFLAGS_DEFAULT, slots};
