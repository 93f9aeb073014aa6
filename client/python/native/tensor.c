#include "client/python/native/tensor.h"

#include "shared/util/tensor.h"
#include "shared/util/util.h"

_Static_assert(sizeof(npy_intp) == sizeof(int64_t), "shapes are shared with NumPy as they are");

PyTypeObject *tensor_type;

int numpy_type(imux_dtype dtype)
{
    /* NPY_BOOL is 0, like the gaps. */
    static const int types[] = {
        [IMUX_FLOAT32] = NPY_FLOAT32,      [IMUX_UINT8] = NPY_UINT8,     [IMUX_INT8] = NPY_INT8,
        [IMUX_UINT16] = NPY_UINT16,        [IMUX_INT16] = NPY_INT16,     [IMUX_INT32] = NPY_INT32,
        [IMUX_INT64] = NPY_INT64,          [IMUX_FLOAT16] = NPY_FLOAT16, [IMUX_FLOAT64] = NPY_FLOAT64,
        [IMUX_UINT32] = NPY_UINT32,        [IMUX_UINT64] = NPY_UINT64,   [IMUX_COMPLEX64] = NPY_COMPLEX64,
        [IMUX_COMPLEX128] = NPY_COMPLEX128};
    if (dtype == IMUX_BOOL)
        return NPY_BOOL;
    return (size_t)dtype < COUNT_OF(types) && types[dtype] ? types[dtype] : NPY_NOTYPE;
}

PyObject *array_like(const imux_tensor *described, void *data)
{
    /* Without data, any flag would ask for Fortran's order. */
    return PyArray_New(&PyArray_Type, (int)described->rank, (const npy_intp *)described->shape,
                       numpy_type(described->dtype), NULL, data, 0, data ? NPY_ARRAY_CARRAY : 0, NULL);
}

static PyObject *stand_on(PyObject *array, PyObject *tensor)
{
    if (!array)
        Py_DECREF(tensor);
    else if (PyArray_SetBaseObject((PyArrayObject *)array, tensor) < 0)
        Py_CLEAR(array);
    return array;
}

PyObject *array_over(PyObject *tensor)
{
    if (!tensor)
        return NULL;
    const imux_tensor *described = &((struct tensor *)tensor)->described;
    return stand_on(array_like(described, described->data), tensor);
}

imux_buffer *buffer_behind(PyObject *object)
{
    while (object && PyArray_Check(object))
        object = PyArray_BASE((PyArrayObject *)object);
    return object && Py_IS_TYPE(object, tensor_type) ? ((struct tensor *)object)->described.buffer : NULL;
}

bool shape_from(PyObject *sequence, imux_tensor *described)
{
    int rank = PyArray_IntpFromSequence(sequence, (npy_intp *)described->shape, IMUX_MAX_RANK);
    if (rank > IMUX_MAX_RANK)
        return raise_status(IMUX_INVALID_ARGUMENT, "rank %d is above the limit of %d", rank, IMUX_MAX_RANK);
    described->rank = (uint32_t)rank;
    return rank >= 0;
}

PyObject *shape_tuple(const int64_t *shape, size_t rank)
{
    return PyArray_IntTupleFromIntp((int)rank, (const npy_intp *)shape);
}

static PyObject *create(const imux_tensor *described, PyObject *owner)
{
    struct tensor *self = PyObject_New(struct tensor, tensor_type);
    if (self) {
        self->described = *described;
        self->described.name = NULL;
        self->owner = Py_XNewRef(owner);
        self->has_reference = !owner;
    }
    return (PyObject *)self;
}

PyObject *tensor_adopt(const imux_tensor *described)
{
    PyObject *self = create(described, NULL);
    if (!self)
        imux_release(described->buffer);
    return self;
}

PyObject *tensor_share(const imux_tensor *described)
{
    imux_retain(described->buffer);
    return tensor_adopt(described);
}

static PyObject *tensor_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
    (void)type, (void)keywords;
    imux_tensor described = {.name = NULL};
    imux_error error;
    PyObject *shape, *owner;
    unsigned long address;
    if (!PyArg_ParseTuple(arguments, "iOkkpO", &described.dtype, &shape, &address, &described.size,
                          &described.memory, &owner) ||
        !shape_from(shape, &described))
        return NULL;
    described.data = (void *)address;
    described.buffer = buffer_behind(owner);
    return tensor_validate(&described, &error) == IMUX_OK ? create(&described, owner) : raise_error(&error);
}

static void tensor_free(struct tensor *self)
{
    if (self->has_reference)
        imux_release(self->described.buffer);
    Py_XDECREF(self->owner);
    object_free(self);
}

static PyObject *get_layout(struct tensor *self, void *unused)
{
    (void)unused;
    const imux_tensor *described = &self->described;
    return Py_BuildValue("iNkkN", described->dtype, shape_tuple(described->shape, described->rank),
                         (unsigned long)described->data, described->size,
                         PyBool_FromLong(described->memory == IMUX_DEVICE));
}

static PyObject *view_bytes(struct tensor *self, PyObject *unused)
{
    (void)unused;
    npy_intp size = (npy_intp)self->described.size;
    return stand_on(PyArray_SimpleNewFromData(1, &size, NPY_UINT8, self->described.data),
                    Py_NewRef((PyObject *)self));
}

static PyObject *check(struct tensor *self, PyObject *unused)
{
    (void)unused;
    imux_error error;
    return succeeded(imux_check_buffer(self->described.buffer, &error), &error) ? none() : NULL;
}

static PyGetSetDef properties[] = {{.name = "layout", .get = (getter)get_layout}, {NULL}};
static PyMethodDef methods[] = {{"view_bytes", METHOD(view_bytes), METH_NOARGS, NULL},
                                {"check", METHOD(check), METH_NOARGS, NULL},
                                {NULL}};

static PyType_Slot slots[] = {{Py_tp_new, tensor_new},
                              {Py_tp_dealloc, tensor_free},
                              {Py_tp_getset, properties},
                              {Py_tp_methods, methods},
                              {0}};

PyType_Spec tensor_spec = {"infermux._native.Tensor", sizeof(struct tensor), 0, Py_TPFLAGS_DEFAULT, slots};
