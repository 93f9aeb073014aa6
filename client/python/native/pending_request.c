#include "client/python/native/pending_request.h"
#include "client/python/native/listeners.h"

#include <structmember.h>

PyTypeObject *pending_request_type;

static void release_result(PyObject *capsule)
{
    imux_result_release(PyCapsule_GetContext(capsule));
}

struct pending_request *pending_request_create(struct pending_set *set, enum returns returns)
{
    struct pending_request *self = (struct pending_request *)PyType_GenericAlloc(pending_request_type, 0);
    if (!self)
        return NULL;
    self->result = PyCapsule_New(self, NULL, release_result);
    if (!self->result) {
        Py_DECREF(&self->base);
        return NULL;
    }
    self->set = set;
    self->returns = returns;
    list_append(&set->unfinished, &self->link);
    Py_INCREF(&self->base);
    return self;
}

void pending_request_discard(struct pending_request *self)
{
    list_remove(&self->link);
    Py_DECREF(&self->base);
    Py_DECREF(&self->base);
}

/* Another thread may do the same meanwhile, and the first to finish wins. */
PyObject *pending_request_outputs(struct pending_request *self, PyObject *unused)
{
    (void)unused;
    if (self->outputs)
        return Py_NewRef(self->outputs);
    if (self->failure)
        return raise_error(self->failure);
    if (!self->ended)
        return raise_status(IMUX_INVALID_STATE, "the request has not ended");
    PyObject *result = Py_NewRef(self->result);
    PyObject *outputs = outputs_from(PyCapsule_GetContext(result), self->returns);
    if (outputs && !self->outputs) {
        self->outputs = Py_NewRef(outputs);
        Py_CLEAR(self->result);
    }
    Py_DECREF(result);
    return outputs;
}

/* Into a new dict, since the user may have the whole one. */
static bool drop_unwanted(struct pending_request *self)
{
    PyObject *name, *value, *wanted = PyDict_New();
    for (Py_ssize_t position = 0; wanted && PyDict_Next(self->outputs, &position, &name, &value);)
        if (PySet_Contains(self->kept, name) != 0 && PyDict_SetItem(wanted, name, value) < 0)
            Py_CLEAR(wanted);
    if (!wanted)
        return false;
    PyObject *whole = self->outputs;
    self->outputs = wanted;
    Py_DECREF(whole);
    return true;
}

static PyObject *keep_only(struct pending_request *self, PyObject *names)
{
    Py_XDECREF(self->kept);
    self->kept = Py_NewRef(names);
    return !self->outputs || drop_unwanted(self) ? none() : NULL;
}

/* Copies leave the arena at once, to make room. After an ordinary error, whoever asks meets it again. */
static void copy_early(struct pending_request *self)
{
    Py_XDECREF(pending_request_outputs(self, NULL));
    if (self->kept && self->outputs)
        drop_unwanted(self);
    if (PyErr_ExceptionMatches(PyExc_Exception))
        PyErr_Clear();
}

static PyObject *add_listener(struct pending_request *self, PyObject *listener)
{
    return self->ended ? PyObject_CallNoArgs(listener) : listeners_add(&self->listeners, listener);
}

/* The list's reference passes to the caller. Whoever sees the set's count grow finds the listeners
 * done. */
static void end(struct pending_set *set, struct pending_request *self)
{
    static uint64_t endings;
    list_remove(&self->link);
    self->ended = ++endings;
    listeners_notify(&self->listeners);
    set->ended++;
}

void pending_request_complete(struct pending_set *set, imux_result *result)
{
    struct pending_request *self = result->user;
    imux_status status = result->error.status;

    PyCapsule_SetContext(self->result, result);
    for (size_t i = 0; i < result->output_count; i++)
        self->output_size += result->outputs[i].size;
    end(set, self);
    if (status == IMUX_OK && !PyErr_Occurred() && Py_REFCNT(&self->base) > 1)
        copy_early(self);
    Py_DECREF(&self->base);
}

void pending_requests_fail_all(struct pending_set *set, const imux_error *reason)
{
    for (struct pending_request *self; (self = list_first(&set->unfinished, struct pending_request, link));) {
        self->failure = reason;
        Py_CLEAR(self->result);
        end(set, self);
        Py_DECREF(&self->base);
    }
}

static void pending_request_free(struct pending_request *self)
{
    Py_XDECREF(self->kept);
    Py_XDECREF(self->listeners);
    Py_XDECREF(self->outputs);
    Py_XDECREF(self->result);
    object_free(self);
}

static PyMethodDef methods[] = {{"listen", METHOD(add_listener), METH_O, NULL},
                                {"outputs", METHOD(pending_request_outputs), METH_NOARGS, NULL},
                                {"keep_only", METHOD(keep_only), METH_O, NULL},
                                {NULL}};

static PyMemberDef members[] = {
    {"ended", T_ULONGLONG, offsetof(struct pending_request, ended), READONLY, NULL},
    {"output_size", T_ULONGLONG, offsetof(struct pending_request, output_size), READONLY, NULL},

    {NULL}};

static PyType_Slot slots[] = {
    {Py_tp_dealloc, pending_request_free}, {Py_tp_methods, methods}, {Py_tp_members, members}, {0}};

PyType_Spec pending_request_spec = {"infermux._native.PendingRequest", sizeof(struct pending_request), 0,
                                    Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
