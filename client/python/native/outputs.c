#include "client/python/native/outputs.h"

#include "client/python/native/tensor.h"
#include "shared/util/util.h"

/* A smaller copy takes less time than getting the GIL back may. */
#define LOCKED_COPY_LIMIT (256 * KIB)

bool returns_from(PyObject *name, enum returns *returns)
{
    static const char *const names[] = {"copies", "views", "device", "resident"};
    for (*returns = 0; PyUnicode_Check(name) && *returns < COUNT_OF(names); ++*returns)
        if (PyUnicode_CompareWithASCIIString(name, names[*returns]) == 0)
            return true;
    return raise_status(IMUX_INVALID_ARGUMENT, "returns must be 'copies', 'views', 'device' or 'resident'");
}

static PyObject *copy_out(const imux_tensor *output)
{
    PyArrayObject *array = (PyArrayObject *)array_like(output, NULL);
    if (array && output->size > LOCKED_COPY_LIMIT)
        WITHOUT_GIL(memcpy(PyArray_DATA(array), output->data, output->size));
    else if (array && output->size > 0)
        memcpy(PyArray_DATA(array), output->data, output->size);
    return (PyObject *)array;
}

/* Borrowed. It is not imported at start-up, since it imports the extension. */
static PyObject *outputs_module(void)
{
    static PyObject *module;
    return module ? module : (module = PyImport_ImportModule("infermux._outputs"));
}

static PyObject *decode_in_python(const imux_tensor *output, enum returns returns)
{
    PyObject *module = outputs_module(), *tensor = module ? tensor_share(output) : NULL;
    PyObject *array = call_method(module, "decode", tensor, returns == RETURNS_COPIES ? Py_True : Py_False);
    Py_XDECREF(tensor);
    return array;
}

PyObject *outputs_find_again(PyObject *pending, PyObject *name)
{
    return call_method(outputs_module(), "find_again", pending, name);
}

static PyObject *present(const imux_tensor *output, enum returns returns)
{
    if (output->memory == IMUX_DEVICE || numpy_type(output->dtype) == NPY_NOTYPE)
        return decode_in_python(output, returns);
    return returns == RETURNS_COPIES ? copy_out(output) : array_over(tensor_share(output));
}

static bool stamp(PyObject *outputs, const imux_result *result)
{
    static PyObject *name;
    uint64_t fields[] = {result->model_version, result->weights_version, result->queued_ns, result->copy_ns,
                         result->run_ns};
    if (!name && !(name = PyUnicode_InternFromString("_stamp")))
        return false;
    PyObject *bytes = PyBytes_FromStringAndSize((const char *)fields, sizeof fields);
    bool is_set = bytes && PyObject_SetAttr(outputs, name, bytes) == 0;
    Py_XDECREF(bytes);
    return is_set;
}

static PyObject *empty_outputs(const imux_result *result)
{
    static PyObject *type;
    if (!type && outputs_module())
        type = PyObject_GetAttrString(outputs_module(), "Outputs");
    PyObject *outputs = type ? PyObject_CallNoArgs(type) : NULL;
    if (outputs && !stamp(outputs, result))
        Py_CLEAR(outputs);
    return outputs;
}

PyObject *outputs_from(const imux_result *result, enum returns returns)
{
    PyObject *outputs = succeeded(result->error.status, &result->error) ? empty_outputs(result) : NULL;
    for (size_t i = 0; outputs && i < result->output_count; i++) {
        PyObject *name = PyUnicode_FromString(result->outputs[i].name);
        PyObject *value = name ? present(&result->outputs[i], returns) : NULL;
        if (!value || PyDict_SetItem(outputs, name, value) < 0)
            Py_CLEAR(outputs);
        Py_XDECREF(name);
        Py_XDECREF(value);
    }
    return outputs;
}
