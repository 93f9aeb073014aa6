/* Questions about models and the broker. The answers are plain tuples, lists and strings. */
#pragma once

#include "client/python/native/connection.h"

PyObject *metadata_models(struct connection *self, PyObject *unused);
PyObject *metadata_signature(struct connection *self, PyObject *arguments);
PyObject *metadata_pairs(struct connection *self, PyObject *arguments);
PyObject *metadata_output_room(struct connection *self, PyObject *arguments);
PyObject *metadata_admin(PyObject *module, PyObject *arguments);
