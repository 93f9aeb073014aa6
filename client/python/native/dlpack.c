#include "client/python/native/dlpack.h"

#include "client/python/native/tensor.h"
#include "shared/util/tensor.h"

/* DLPack's ABI, version 1. Strides count elements. */

enum { MAJOR_VERSION = 1, MINOR_VERSION = 1, DEVICE_CUDA = 2 };

struct dl_tensor {
    void *data;
    int32_t device_type, device_id, rank;
    uint8_t type_code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;
};

struct dl_legacy {
    struct dl_tensor tensor;
    void *manager;
    void (*deleter)(struct dl_legacy *self);
};

struct dl_versioned {
    uint32_t major, minor;
    void *manager;
    void (*deleter)(struct dl_versioned *self);
    uint64_t flags;
    struct dl_tensor tensor;
};

static const char legacy_name[] = "dltensor", versioned_name[] = "dltensor_versioned";

struct export
{
    union {
        struct dl_legacy legacy;
        struct dl_versioned versioned;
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

static void delete_legacy(struct dl_legacy *self)
{
    free_export(self->manager);
}

static void delete_versioned(struct dl_versioned *self)
{
    free_export(self->manager);
}

/* A consumer renames the capsule when it takes over. */
static void free_unless_taken(PyObject *capsule)
{
    if (PyCapsule_IsValid(capsule, legacy_name) || PyCapsule_IsValid(capsule, versioned_name))
        free_export(PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule)));
}

static void describe(struct dl_tensor *tensor, struct export *export, const imux_tensor *described)
{
    int64_t stride = 1;
    for (uint32_t i = described->rank; i-- > 0; stride *= described->shape[i]) {
        export->shape[i] = described->shape[i];
        export->strides[i] = stride;
    }
    tensor->data = described->data;
    tensor->rank = (int32_t)described->rank;
    tensor->bits = (uint8_t)dtype_bits(described->dtype);
    tensor->shape = export->shape;
    tensor->strides = export->strides;
}

PyObject *dlpack_export(PyObject *module, PyObject *arguments)
{
    (void)module;
    struct tensor *source;
    struct dl_tensor tensor = {.device_type = DEVICE_CUDA, .lanes = 1};
    PyObject *owner;
    int is_versioned;
    if (!PyArg_ParseTuple(arguments, "O!bipO", tensor_type, &source, &tensor.type_code, &tensor.device_id,
                          &is_versioned, &owner))
        return NULL;
    struct export *export = malloc(sizeof *export);
    if (!export)
        return PyErr_NoMemory();
    export->owner = Py_NewRef(owner);
    describe(&tensor, export, &source->described);
    if (is_versioned)
        export->versioned =
            (struct dl_versioned){MAJOR_VERSION, MINOR_VERSION, export, delete_versioned, 0, tensor};
    else
        export->legacy = (struct dl_legacy){tensor, export, delete_legacy};
    PyObject *capsule = PyCapsule_New(export, is_versioned ? versioned_name : legacy_name, free_unless_taken);
    if (!capsule)
        free_export(export);
    return capsule;
}

static const struct dl_tensor *open_capsule(PyObject *capsule)
{
    if (PyCapsule_IsValid(capsule, legacy_name))
        return &((struct dl_legacy *)PyCapsule_GetPointer(capsule, legacy_name))->tensor;
    const struct dl_versioned *versioned = PyCapsule_GetPointer(capsule, versioned_name);
    if (!versioned || versioned->major == MAJOR_VERSION)
        return versioned ? &versioned->tensor : NULL;
    raise_status(IMUX_UNSUPPORTED, "DLPack %u is too new, expected %d", versioned->major, MAJOR_VERSION);
    return NULL;
}

/* The capsule is only read: it stays its producer's, and keeps the memory alive. */
PyObject *dlpack_import(PyObject *module, PyObject *capsule)
{
    (void)module;
    const struct dl_tensor *tensor = open_capsule(capsule);
    if (!tensor)
        return NULL;
    size_t rank = (size_t)tensor->rank;
    return Py_BuildValue("k(iii)NN", (unsigned long)tensor->data + tensor->byte_offset, tensor->type_code,
                         tensor->bits, tensor->lanes, shape_tuple(tensor->shape, rank),
                         tensor->strides ? shape_tuple(tensor->strides, rank) : none());
}
