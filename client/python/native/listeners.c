#include "client/python/native/listeners.h"

PyObject *listeners_add(PyObject **list, PyObject *listener)
{
    if (!*list && !(*list = PyList_New(0)))
        return NULL;
    return PyList_Append(*list, listener) == 0 ? none() : NULL;
}

void listeners_notify(PyObject **list)
{
    PyObject *listeners = *list, *type, *value, *traceback;
    if (!listeners)
        return;
    *list = NULL;
    PyErr_Fetch(&type, &value, &traceback);
    for (Py_ssize_t i = 0; i < PyList_Size(listeners); i++) {
        PyObject *answer = PyObject_CallNoArgs(PyList_GetItem(listeners, i));
        if (!answer && (type || PyErr_ExceptionMatches(PyExc_Exception)))
            PyErr_WriteUnraisable(listeners);
        else if (!answer)
            PyErr_Fetch(&type, &value, &traceback);
        Py_XDECREF(answer);
    }
    Py_DECREF(listeners);
    PyErr_Restore(type, value, traceback);
}
