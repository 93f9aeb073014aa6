#include "client/python/native/request_builder.h"

#include "client/python/native/gpu.h"
#include "client/python/native/loan_list.h"
#include "client/python/native/pending_request.h"
#include "client/python/native/tensor.h"

/* Takes over the reference, which may be NULL. */
static PyObject *hold(struct request_builder *builder, PyObject *object)
{
    return builder->held[builder->held_count++] = object;
}

void request_builder_release(struct request_builder *builder)
{
    while (builder->held_count > 0)
        Py_XDECREF(builder->held[--builder->held_count]);
    if (builder->inputs != builder->few_inputs)
        free(builder->inputs);
}

static bool has_type(PyObject *value, imux_dtype dtype)
{
    if (!PyArray_CheckExact(value))
        return false;
    const PyArrayObject *array = (PyArrayObject *)value;
    int wanted = numpy_type(dtype);
    return PyArray_NDIM(array) <= IMUX_MAX_RANK && PyArray_ISNOTSWAPPED(array) &&
           (PyArray_TYPE(array) == wanted ||
            (wanted != NPY_NOTYPE && PyArray_EquivTypenums(PyArray_TYPE(array), wanted)));
}

static void describe_array(imux_tensor *input, PyArrayObject *array, imux_dtype dtype)
{
    input->dtype = dtype;
    input->memory = IMUX_HOST;
    input->data = PyArray_DATA(array);
    input->size = (size_t)PyArray_NBYTES(array);
    input->buffer = buffer_behind((PyObject *)array);
    input->rank = (uint32_t)PyArray_NDIM(array);
    for (uint32_t i = 0; i < input->rank; i++)
        input->shape[i] = PyArray_DIM(array, (int)i);
}

/*
 * A dense copy, straight in the arena. If that is full, the library can wait for room for an ordinary one.
 * A call with a time limit makes an ordinary one too, since imux_alloc might wait longer for a broker.
 * So does one that is not alone, since imux_alloc would take room out of turn.
 */
static PyObject *gather(struct connection *connection, PyArrayObject *array, imux_dtype dtype, bool no_wait)
{
    imux_tensor place;
    imux_error error;
    imux_status status = IMUX_WOULD_BLOCK;
    describe_array(&place, array, dtype);
    if (!no_wait && connection->callers == 1 && list_is_empty(&connection->requests.unfinished))
        WITHOUT_GIL(status = imux_alloc(connection->client, &place, &error));
    if ((status == IMUX_INTERRUPTED || status == IMUX_UNAVAILABLE) && !succeeded(status, &error))
        return NULL;
    PyObject *dense = status == IMUX_OK ? array_over(tensor_adopt(&place)) : array_like(&place, NULL);
    if (dense && PyArray_CopyInto((PyArrayObject *)dense, array) < 0)
        Py_CLEAR(dense);
    return dense;
}

/* Returns a dense array of that type, a Tensor or a link. */
static PyObject *prepare(struct connection *connection, PyObject *converter, PyObject *name, PyObject *value,
                         imux_dtype dtype, const imux_request *request)
{
    bool is_typed = has_type(value, dtype);
    if (is_typed && PyArray_IS_C_CONTIGUOUS((PyArrayObject *)value))
        return Py_NewRef(value);
    /* Converting and gathering read it before the library would wait. */
    if (request->stream && !gpu_await_stream(request->stream))
        return NULL;
    PyObject *typed = is_typed ? Py_NewRef(value) : call_method(converter, "convert", name, value);
    if (!typed || !PyArray_Check(typed) || PyArray_IS_C_CONTIGUOUS((PyArrayObject *)typed))
        return typed;
    PyObject *dense = gather(connection, (PyArrayObject *)typed, dtype, request->no_wait);
    Py_DECREF(typed);
    return dense;
}

static bool add_tensor(struct request_builder *builder, struct connection *connection, const char *name,
                       PyObject *value, imux_dtype dtype)
{
    imux_tensor *input = &builder->inputs[builder->request.input_count++];
    if (Py_IS_TYPE(value, tensor_type))
        *input = ((struct tensor *)value)->described;
    else
        describe_array(input, (PyArrayObject *)value, dtype);
    input->name = name;
    if (input->buffer)
        return true;
    /* The reference stops another thread from ending the loan. */
    input->buffer = loan_list_find(connection->loans, input);
    return !input->buffer || hold(builder, tensor_share(input));
}

/* The library has forgotten a request whose outputs Python has taken over, so those are sent instead. */
static bool add_taken_output(struct request_builder *builder, struct connection *connection, const char *name,
                             struct pending_request *source, PyObject *output)
{
    PyObject *tensor = hold(builder, outputs_find_again(&source->base, output));
    return tensor && add_tensor(builder, connection, name, tensor, 0);
}

static bool add_link(struct request_builder *builder, struct connection *connection, const char *name,
                     PyObject *link)
{
    struct pending_request *source = (struct pending_request *)PyTuple_GetItem(link, 0);
    const char *output = name_from(PyTuple_GetItem(link, 1), "an output");
    if (!output)
        return false;
    if (source->set != &connection->requests)
        return raise_status(IMUX_INVALID_ARGUMENT, "input '%s' is an output of another client's request",
                            name);
    if (!source->result)
        return add_taken_output(builder, connection, name, source, PyTuple_GetItem(link, 1));
    if (builder->request.link_count == IMUX_MAX_TENSORS)
        return raise_status(IMUX_INVALID_ARGUMENT, "a request has at most %d links", IMUX_MAX_TENSORS);
    builder->links[builder->request.link_count++] = (imux_link){name, source->id, output};
    return hold(builder, Py_NewRef(source->result));
}

static bool add_input(struct request_builder *builder, struct connection *connection, PyObject *converter,
                      PyObject *name, PyObject *value)
{
    const char *text = name_from(hold(builder, Py_NewRef(name)), "an input");
    if (!text)
        return false;
    PyObject *number = PyDict_GetItem(converter, name);
    imux_dtype dtype = number ? (imux_dtype)PyLong_AsLong(number) : 0;
    value = hold(builder, prepare(connection, converter, name, value, dtype, &builder->request));
    return value && (PyTuple_CheckExact(value) ? add_link(builder, connection, text, value)
                                               : add_tensor(builder, connection, text, value, dtype));
}

static bool has_room(size_t count, size_t limit, const char *noun)
{
    return count < limit || raise_status(IMUX_INVALID_ARGUMENT, "a request has at most %zu %s", limit, noun);
}

static PyObject *as_dict(PyObject *inputs)
{
    if (PyDict_CheckExact(inputs))
        return Py_NewRef(inputs);
    if (PyObject_HasAttrString(inputs, "keys"))
        return PyObject_CallFunctionObjArgs((PyObject *)&PyDict_Type, inputs, NULL);
    return PyErr_Format(PyExc_TypeError, "inputs must be a mapping from names to arrays, not %R",
                        Py_TYPE(inputs));
}

static bool make_room(struct request_builder *builder, size_t count)
{
    if (count <= FEW_INPUTS)
        return true;
    count = count < IMUX_MAX_INPUTS ? count : IMUX_MAX_INPUTS;
    imux_tensor *inputs = malloc(count * sizeof *inputs + HELD_FOR(count) * sizeof(PyObject *));
    if (!inputs)
        return PyErr_NoMemory();
    builder->request.inputs = builder->inputs = inputs;
    builder->held =
        (PyObject **)memcpy(inputs + count, (void *)builder->held, builder->held_count * sizeof(PyObject *));
    builder->input_capacity = count;
    return true;
}

static bool add_inputs(struct request_builder *builder, struct connection *connection, PyObject *converter,
                       PyObject *inputs)
{
    PyObject *name, *value, *dict = hold(builder, as_dict(inputs));
    if (dict && !make_room(builder, (size_t)PyDict_Size(dict)))
        return false;
    for (Py_ssize_t position = 0; dict && PyDict_Next(dict, &position, &name, &value);)
        if (value != Py_None && !(has_room(builder->request.input_count + builder->request.link_count,
                                           builder->input_capacity, "inputs") &&
                                  add_input(builder, connection, converter, name, value)))
            return false;
    return dict;
}

static bool add_outputs(struct request_builder *builder, PyObject *outputs)
{
    if (PyUnicode_Check(outputs))
        return PyErr_Format(PyExc_TypeError, "outputs must be a list of names, such as [%R]", outputs);
    PyObject *names = hold(builder, PySequence_Tuple(outputs));
    for (Py_ssize_t i = 0; names && i < PyTuple_Size(names); i++) {
        const char *name = name_from(PyTuple_GetItem(names, i), "an output");
        if (!name || !has_room((size_t)i, IMUX_MAX_TENSORS, "outputs"))
            return false;
        builder->outputs[builder->request.output_count++] = name;
    }
    return names;
}

void request_builder_begin(struct request_builder *builder)
{
    builder->inputs = builder->few_inputs;
    builder->held = builder->few_held;
    builder->held_count = 0;
    builder->input_capacity = FEW_INPUTS;
    builder->request =
        (imux_request){.inputs = builder->inputs, .links = builder->links, .outputs = builder->outputs};
}

bool request_builder_compose(struct request_builder *builder, struct connection *connection, PyObject *model,
                             PyObject *converter, PyObject *inputs, PyObject *outputs)
{
    builder->request.model = name_from(model, "a model");
    return builder->request.model && (outputs == Py_None || add_outputs(builder, outputs)) &&
           add_inputs(builder, connection, converter, inputs);
}
