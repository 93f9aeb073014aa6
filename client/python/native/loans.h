/* The methods of Connection that lend the broker memory, and take it back. */
#pragma once

#include "client/python/native/connection.h"

PyObject *loans_lend(struct connection *self, PyObject *arguments);
PyObject *loans_reclaim(struct connection *self, PyObject *arguments);
