/*
 * What every file of the extension shares; it comes before any system header. Functions hold the GIL, and
 * report failure by NULL or false with an exception set, unless they say otherwise.
 */
#pragma once

#define Py_LIMITED_API 0x030A0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#define NPY_NO_DEPRECATED_API NPY_1_23_API_VERSION
#define NPY_TARGET_VERSION NPY_1_23_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL infermux_numpy
#ifndef IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

#include "client/infermux.h"
#include "shared/util/error.h"

#define METHOD(function) ((PyCFunction)(void (*)(void))(function))

/* Runs a statement that does not touch Python while other threads do. */
#define WITHOUT_GIL(statement)                                                                               \
    do {                                                                                                     \
        PyThreadState *thread_ = PyEval_SaveThread();                                                        \
        statement;                                                                                           \
        PyEval_RestoreThread(thread_);                                                                       \
    } while (0)

/* Py_RETURN_NONE from newer headers takes no reference, which older interpreters need. */
static inline PyObject *none(void)
{
    return Py_NewRef(Py_None);
}

/* Raises the class that stands for the error's status, and returns NULL. */
PyObject *raise_error(const imux_error *error);
PRINTF_LIKE(2) PyObject *raise_status(imux_status status, const char *format, ...);

/* Judges a call to the library. On failure it raises the error, unless an exception interrupted the call. */
static inline bool succeeded(imux_status status, const imux_error *error)
{
    if (status != IMUX_OK && !PyErr_Occurred())
        raise_error(error);
    return status == IMUX_OK;
}

/*
 * Unlike PyObject_CallMethod it hits the interpreter's attribute cache. `second` is optional; a NULL `object`
 * or `first` is an earlier failure.
 */
PyObject *call_method(PyObject *object, const char *name, PyObject *first, PyObject *second);

/* The UTF-8 of a str, which owns it. `noun` is for the message. */
const char *name_from(PyObject *name, const char *noun);

/* A time limit in seconds, where None has none. */
bool seconds_from(PyObject *number, double *seconds);
bool timeout_from(PyObject *number, int *timeout_ms);

/* The last step of any deallocator. */
void object_free(void *object);
