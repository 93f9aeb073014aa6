#include "client/python/native/runner.h"

#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <sys/prctl.h>

#include "client/python/native/tensor.h"
#include "shared/protocol/runner_channel.h"
#include "shared/util/clock.h"

/* After this long without a request, what the last ones freed goes back to the kernel. */
#define IDLE_TIME (3 * SECOND)

static struct runner_channel channel;

/* Its process group holds whatever the model has started. */
static void on_broker_death(int signal)
{
    (void)signal;
    kill(0, SIGKILL);
}

/* A child that answered too would give requests each other's results. */
static void detach_in_child(void)
{
    runner_channel_close(&channel);
}

PyObject *runner_attach(PyObject *module, PyObject *unused)
{
    imux_error error;
    (void)module, (void)unused;
    if (!succeeded(runner_channel_attach(&channel, &error), &error))
        return NULL;
    signal(SIGRTMAX, on_broker_death);
    prctl(PR_SET_PDEATHSIG, SIGRTMAX);
    pthread_atfork(NULL, NULL, detach_in_child);
    return none();
}

/* A copy, since a model may keep its inputs, and the channel's memory is written again. */
static PyObject *copy_out(const imux_tensor *tensor)
{
    if (numpy_type(tensor->dtype) == NPY_NOTYPE)
        return Py_BuildValue("iNy#", (int)tensor->dtype, shape_tuple(tensor->shape, tensor->rank),
                             (const char *)tensor->data, (Py_ssize_t)tensor->size);
    PyObject *array = array_like(tensor, NULL);
    if (array && tensor->size)
        memcpy(PyArray_DATA((PyArrayObject *)array), tensor->data, tensor->size);
    return array;
}

static bool add_next_tensor(PyObject *tensors)
{
    imux_tensor tensor;
    imux_error error;
    if (!succeeded(runner_channel_next_tensor(&channel, &tensor, &error), &error))
        return false;
    if (!tensor.name)
        return true;
    PyObject *value = copy_out(&tensor);
    bool is_added = value && PyDict_SetItemString(tensors, tensor.name, value) == 0;
    Py_XDECREF(value);
    return is_added;
}

static imux_status await_message(struct runner_message *message, imux_error *error)
{
    imux_status status = runner_channel_receive(&channel, clock_now() + IDLE_TIME, message, error);
    if (status != IMUX_TIMEOUT)
        return status;
    malloc_trim(0);
    return runner_channel_receive(&channel, NEVER, message, error);
}

PyObject *runner_receive(PyObject *module, PyObject *unused)
{
    struct runner_message message;
    imux_error error;
    imux_status status;
    (void)module, (void)unused;
    WITHOUT_GIL(status = await_message(&message, &error));
    if (status == IMUX_BROKER_LOST)
        return none();
    PyObject *tensors = succeeded(status, &error) ? PyDict_New() : NULL;
    for (size_t i = 0; tensors && i < message.count; i++)
        if (!add_next_tensor(tensors))
            Py_CLEAR(tensors);
    return tensors ? Py_BuildValue("isN", (int)message.kind, message.text, tensors) : NULL;
}

static bool describe(PyObject *name, PyObject *pair, imux_tensor *tensor)
{
    PyObject *value;
    int dtype;
    if (!PyArg_ParseTuple(pair, "iO", &dtype, &value))
        return false;
    if (PyObject_TypeCheck(value, tensor_type)) {
        *tensor = ((struct tensor *)value)->described;
    } else if (PyArray_Check(value) && PyArray_IS_C_CONTIGUOUS((PyArrayObject *)value) &&
               PyArray_NDIM((PyArrayObject *)value) <= IMUX_MAX_RANK) {
        PyArrayObject *array = (PyArrayObject *)value;
        *tensor = (imux_tensor){.dtype = dtype,
                                .rank = (uint32_t)PyArray_NDIM(array),
                                .data = PyArray_DATA(array),
                                .size = (size_t)PyArray_NBYTES(array)};
        for (uint32_t i = 0; i < tensor->rank; i++)
            tensor->shape[i] = PyArray_DIM(array, (int)i);
    } else {
        return raise_status(IMUX_INVALID_ARGUMENT, "expected a dense array or a Tensor");
    }
    return (tensor->name = name_from(name, "an output"));
}

PyObject *runner_send(PyObject *module, PyObject *arguments)
{
    static imux_tensor tensors[IMUX_MAX_TENSORS];
    struct runner_message message = {.tensors = tensors};
    PyObject *values, *name, *pair;
    imux_error error;
    int kind;
    (void)module;
    if (!PyArg_ParseTuple(arguments, "isO!", &kind, &message.text, &PyDict_Type, &values))
        return NULL;
    if (!channel.header) {
        PyErr_SetNone(PyExc_SystemExit);
        return NULL;
    }
    if (PyDict_Size(values) > IMUX_MAX_TENSORS)
        return raise_status(IMUX_INVALID_ARGUMENT, "a model has at most %d outputs", IMUX_MAX_TENSORS);
    message.kind = kind;
    for (Py_ssize_t position = 0; PyDict_Next(values, &position, &name, &pair);)
        if (!describe(name, pair, &tensors[message.count++]))
            return NULL;
    return succeeded(runner_channel_send(&channel, &message, &error), &error) ? none() : NULL;
}
