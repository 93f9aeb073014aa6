#include "client/python/native/dlpack.h"

#include <dlpack.h>

#include "client/python/native/tensor.h"
#include "shared/util/tensor.h"

static const char legacy_name[] = "dltensor", versioned_name[] = "dltensor_versioned";

struct export
{
    union {
        DLManagedTensor legacy;
        DLManagedTensorVersioned versioned;
    };
    PyObject *owner;
    int64_t shape[IMUX_MAX_RANK], strides[IMUX_MAX_RANK];
};

/* Called from any thread, even after the interpreter has ended. */
static void free_export(struct export *export)
{
    if (Py_IsInitialized()) {
        PyGILState_STATE state = PyGILState_Ensure();
        Py_DECREF(export->owner);
        PyGILState_Release(state);
    }
    free(export);
}

static void delete_legacy(DLManagedTensor *self)
{
    free_export(self->manager_ctx);
}

static void delete_versioned(DLManagedTensorVersioned *self)
{
    free_export(self->manager_ctx);
}

/* A consumer renames the capsule when it takes over. */
static void free_unless_taken(PyObject *capsule)
{
    if (PyCapsule_IsValid(capsule, legacy_name) || PyCapsule_IsValid(capsule, versioned_name))
        free_export(PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule)));
}

/* DLPack's strides count elements. */
static void describe(DLTensor *tensor, struct export *export, const imux_tensor *described)
{
    int64_t stride = 1;
    for (uint32_t i = described->rank; i-- > 0; stride *= described->shape[i]) {
        export->shape[i] = described->shape[i];
        export->strides[i] = stride;
    }
    tensor->data = described->data;
    tensor->ndim = (int32_t)described->rank;
    tensor->dtype.bits = (uint8_t)dtype_bits(described->dtype);
    tensor->shape = export->shape;
    tensor->strides = export->strides;
}

PyObject *dlpack_export(PyObject *module, PyObject *arguments)
{
    (void)module;
    struct tensor *source;
    DLTensor tensor = {.device.device_type = kDLCUDA, .dtype.lanes = 1};
    PyObject *owner;
    int is_versioned;
    if (!PyArg_ParseTuple(arguments, "O!bipO", tensor_type, &source, &tensor.dtype.code,
                          &tensor.device.device_id, &is_versioned, &owner))
        return NULL;
    struct export *export = malloc(sizeof *export);
    if (!export)
        return PyErr_NoMemory();
    export->owner = Py_NewRef(owner);
    describe(&tensor, export, &source->described);
    if (is_versioned)
        export->versioned =
            (DLManagedTensorVersioned){.version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
                                       .manager_ctx = export,
                                       .deleter = delete_versioned,
                                       .dl_tensor = tensor};
    else
        export->legacy =
            (DLManagedTensor){.dl_tensor = tensor, .manager_ctx = export, .deleter = delete_legacy};
    PyObject *capsule = PyCapsule_New(export, is_versioned ? versioned_name : legacy_name, free_unless_taken);
    if (!capsule)
        free_export(export);
    return capsule;
}

static const DLTensor *open_capsule(PyObject *capsule)
{
    if (PyCapsule_IsValid(capsule, legacy_name))
        return &((DLManagedTensor *)PyCapsule_GetPointer(capsule, legacy_name))->dl_tensor;
    const DLManagedTensorVersioned *versioned = PyCapsule_GetPointer(capsule, versioned_name);
    if (!versioned || versioned->version.major == DLPACK_MAJOR_VERSION)
        return versioned ? &versioned->dl_tensor : NULL;
    raise_status(IMUX_UNSUPPORTED, "DLPack %u is too new, expected %d", versioned->version.major,
                 DLPACK_MAJOR_VERSION);
    return NULL;
}

/* The capsule is only read: it stays its producer's, and keeps the memory alive. */
PyObject *dlpack_import(PyObject *module, PyObject *capsule)
{
    (void)module;
    const DLTensor *tensor = open_capsule(capsule);
    if (!tensor)
        return NULL;
    size_t rank = (size_t)tensor->ndim;
    return Py_BuildValue("k(iii)NN", (unsigned long)tensor->data + tensor->byte_offset, tensor->dtype.code,
                         tensor->dtype.bits, tensor->dtype.lanes, shape_tuple(tensor->shape, rank),
                         tensor->strides ? shape_tuple(tensor->strides, rank) : none());
}
