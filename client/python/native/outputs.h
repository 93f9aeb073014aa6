/* Turns a result into a dict of arrays. */
#pragma once

#include "client/python/native/binding.h"

enum returns { RETURNS_COPIES, RETURNS_VIEWS, RETURNS_DEVICE, RETURNS_RESIDENT };

/* From its name in Python. */
bool returns_from(PyObject *name, enum returns *returns);

/* Raises the result's error, if it has one. Views take their own references. */
PyObject *outputs_from(const imux_result *result, enum returns returns);

/* A Tensor of an output that a PendingRequest has already presented. */
PyObject *outputs_find_again(PyObject *pending, PyObject *name);
