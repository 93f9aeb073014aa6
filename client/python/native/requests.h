/* The methods of Connection that allocate inputs and start or cancel requests. _native.pyi lists the
 * arguments. */
#pragma once

#include "client/python/native/connection.h"

PyObject *request_allocate(struct connection *self, PyObject *arguments);
PyObject *request_submit_leaving_room(struct connection *self, PyObject *const *arguments, Py_ssize_t count);
PyObject *request_try_submit(struct connection *self, PyObject *const *arguments, Py_ssize_t count);
PyObject *request_withdraw(struct connection *self, PyObject *number);
PyObject *request_cancel(struct connection *self, PyObject *arguments);
PyObject *request_infer(struct connection *self, PyObject *const *arguments, Py_ssize_t count);
PyObject *request_submit(struct connection *self, PyObject *const *arguments, Py_ssize_t count);
