#define IMPORTS_NUMPY
#include "client/python/native/binding.h"

#include <pthread.h>

#include "client/python/native/connection_type.h"
#include "client/python/native/dlpack.h"
#include "client/python/native/gpu.h"
#include "client/python/native/metadata.h"
#include "client/python/native/pending_request.h"
#include "client/python/native/runner.h"
#include "client/python/native/tensor.h"
#include "shared/util/tensor.h"

static PyObject *name_status(PyObject *module, PyObject *arguments)
{
    (void)module;
    imux_status status;
    return PyArg_ParseTuple(arguments, "i", &status) ? PyUnicode_FromString(imux_status_name(status)) : NULL;
}

static PyObject *describe_dtype(PyObject *module, PyObject *arguments)
{
    (void)module;
    imux_dtype dtype;
    if (!PyArg_ParseTuple(arguments, "i", &dtype))
        return NULL;
    return Py_BuildValue("sI", imux_dtype_name(dtype), dtype_bits(dtype));
}

static PyMethodDef functions[] = {{"name_status", name_status, METH_VARARGS, NULL},
                                  {"describe_dtype", describe_dtype, METH_VARARGS, NULL},
                                  {"admin", metadata_admin, METH_VARARGS, NULL},
                                  {"dlpack_export", dlpack_export, METH_VARARGS, NULL},
                                  {"dlpack_import", dlpack_import, METH_O, NULL},
                                  {"runner_attach", runner_attach, METH_NOARGS, NULL},
                                  {"runner_receive", runner_receive, METH_NOARGS, NULL},
                                  {"runner_send", runner_send, METH_VARARGS, NULL},
                                  {"gpu_ordinal", gpu_ordinal, METH_VARARGS, NULL},
                                  {"gpu_copy", gpu_copy, METH_VARARGS, NULL},
                                  {"gpu_hold", gpu_hold, METH_VARARGS, NULL},
                                  {"gpu_synchronize", gpu_synchronize, METH_VARARGS, NULL},
                                  {NULL}};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "infermux._native", .m_size = -1,
                                 .m_methods = functions};

static bool add_type(PyObject *module, PyType_Spec *spec, PyTypeObject **type)
{
    *type = (PyTypeObject *)PyType_FromSpec(spec);
    return *type && PyModule_AddType(module, *type) == 0;
}

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void)
{
    import_array();
    pthread_atfork(NULL, NULL, connection_count_fork);
    PyObject *module = PyModule_Create(&definition);
    if (module && !(add_type(module, &tensor_spec, &tensor_type) &&
                    add_type(module, &pending_request_spec, &pending_request_type) &&
                    add_type(module, &connection_spec, &connection_type) &&
                    PyModule_AddStringConstant(module, "VERSION", IMUX_VERSION) == 0 &&
                    PyModule_AddIntConstant(module, "MAX_RANK", IMUX_MAX_RANK) == 0 &&
                    PyModule_AddIntConstant(module, "RETRY_MS", IMUX_RETRY_MS) == 0))
        Py_CLEAR(module);
    return module;
}
