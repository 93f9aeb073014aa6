/* Python callables that wait for one event. The list is NULL while there are none. */
#pragma once

#include "client/python/native/binding.h"

PyObject *listeners_add(PyObject **list, PyObject *listener);

/* Calls each once, and empties the list. Keeps any exception, and sets only one such as KeyboardInterrupt. */
void listeners_notify(PyObject **list);
