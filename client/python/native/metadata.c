#include "client/python/native/metadata.h"

#include "client/python/native/tensor.h"

/* Takes over `item`, which may be NULL. A failure clears the list. */
static void append(PyObject **list, PyObject *item)
{
    if (!item || PyList_Append(*list, item) < 0)
        Py_CLEAR(*list);
    Py_XDECREF(item);
}

PyObject *metadata_models(struct connection *self, PyObject *unused)
{
    (void)unused;
    const char **names;
    imux_error error;
    imux_status status;
    if (!connection_enter(self))
        return NULL;
    WITHOUT_GIL(status = imux_models(self->client, self->connect_timeout_ms, &names, &error));
    connection_leave(self);
    PyObject *list = succeeded(status, &error) ? PyList_New(0) : NULL;
    for (size_t i = 0; list && names[i]; i++)
        append(&list, PyUnicode_FromString(names[i]));
    imux_free(names);
    return list;
}

static PyObject *list_dimensions(const imux_tensor_spec *spec)
{
    if (spec->rank == IMUX_ANY)
        return none();
    PyObject *list = PyList_New(0);
    for (int i = 0; list && i < spec->rank; i++)
        append(&list, spec->shape[i] == IMUX_ANY ? Py_BuildValue("z", spec->symbols[i])
                                                 : PyLong_FromLongLong(spec->shape[i]));
    return list;
}

static PyObject *list_specs(const imux_tensor_spec *specs, size_t count)
{
    PyObject *list = PyList_New(0);
    for (const imux_tensor_spec *spec = specs; list && spec < specs + count; spec++)
        append(&list, Py_BuildValue("ssNi", spec->name, imux_dtype_name(spec->dtype), list_dimensions(spec),
                                    spec->optional));
    return list;
}

/* Reads a model's name and a timeout. After a success, the caller leaves the connection. */
static bool enter_for_model(struct connection *self, PyObject *arguments, const char **model, int *timeout_ms)
{
    PyObject *name, *timeout;
    if (!PyArg_ParseTuple(arguments, "OO", &name, &timeout) || !timeout_from(timeout, timeout_ms))
        return false;
    *timeout_ms = *timeout_ms == IMUX_FOREVER ? self->connect_timeout_ms : *timeout_ms;
    return (*model = name_from(name, "a model")) && connection_enter(self);
}

PyObject *metadata_pairs(struct connection *self, PyObject *arguments)
{
    const char *model, **pairs;
    int timeout_ms;
    imux_error error;
    imux_status status;
    if (!enter_for_model(self, arguments, &model, &timeout_ms))
        return NULL;
    WITHOUT_GIL(status = imux_metadata(self->client, model, timeout_ms, &pairs, &error));
    connection_leave(self);
    PyObject *list = succeeded(status, &error) ? PyList_New(0) : NULL;
    for (size_t i = 0; list && pairs[i]; i++)
        append(&list, PyUnicode_DecodeUTF8(pairs[i], (Py_ssize_t)strlen(pairs[i]), "surrogateescape"));
    imux_free(pairs);
    return list;
}

PyObject *metadata_output_room(struct connection *self, PyObject *arguments)
{
    const char *model;
    int timeout_ms;
    imux_model_info info;
    imux_error error;
    imux_status status;
    if (!enter_for_model(self, arguments, &model, &timeout_ms))
        return NULL;
    WITHOUT_GIL(status = imux_inspect(self->client, model, timeout_ms, &info, &error));
    connection_leave(self);
    return succeeded(status, &error) ? PyLong_FromUnsignedLongLong(info.output_room) : NULL;
}

PyObject *metadata_signature(struct connection *self, PyObject *arguments)
{
    const char *model;
    int timeout_ms;
    if (!enter_for_model(self, arguments, &model, &timeout_ms))
        return NULL;
    imux_signature *signature;
    imux_error error;
    imux_status status;
    WITHOUT_GIL(status = imux_describe(self->client, model, timeout_ms, &signature, &error));
    connection_leave(self);
    if (!succeeded(status, &error))
        return NULL;
    PyObject *answer = Py_BuildValue("NNi", list_specs(signature->inputs, signature->input_count),
                                     list_specs(signature->outputs, signature->output_count),
                                     signature->memory == IMUX_DEVICE);
    imux_free(signature);
    return answer;
}

PyObject *metadata_admin(PyObject *module, PyObject *arguments)
{
    (void)module;
    const char *socket, *command;
    PyObject *timeout;
    int timeout_ms;
    if (!PyArg_ParseTuple(arguments, "zsO", &socket, &command, &timeout) ||
        !timeout_from(timeout, &timeout_ms))
        return NULL;
    char *json;
    imux_error error;
    imux_status status;
    WITHOUT_GIL(status = imux_admin(socket, command, timeout_ms, &json, &error));
    PyObject *text = succeeded(status, &error) ? PyUnicode_FromString(json) : NULL;
    imux_free(json);
    return text;
}
