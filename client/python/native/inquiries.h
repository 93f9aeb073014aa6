/* Questions about models and the broker. The answers are plain tuples, lists and strings. */
#pragma once

#include "client/python/native/connection.h"

PyObject *inquire_models(struct connection *self, PyObject *unused);
PyObject *inquire_signature(struct connection *self, PyObject *arguments);
PyObject *inquire_as_admin(PyObject *module, PyObject *arguments);
