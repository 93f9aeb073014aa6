/* A runner's end of its channel to the broker. A process has one, which one thread uses. */
#pragma once

#include "client/python/native/binding.h"

/* Also makes the process die with the broker. */
PyObject *runner_attach(PyObject *module, PyObject *unused);

/*
 * Waits for a message, and returns its kind, its text and a dict of its tensors, or None if the broker has
 * hung up. Each tensor is a copy: an array, or for a type that NumPy lacks a tuple of the type, the shape and
 * bytes.
 */
PyObject *runner_receive(PyObject *module, PyObject *unused);

/* Takes a kind, a text, and a dict of pairs: a type, and a dense array of that type or a Tensor. In a forked
 * child it raises SystemExit. */
PyObject *runner_send(PyObject *module, PyObject *arguments);
