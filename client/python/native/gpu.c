#include "client/python/native/gpu.h"

#include "client/python/native/tensor.h"
#include "shared/gpu/cuda_driver.h"

/* An empty tensor lies nowhere, and counts as being on the first GPU. */
static imux_status find_ordinal(const imux_tensor *tensor, int *ordinal, imux_error *error)
{
    *ordinal = 0;
    if (tensor->size == 0)
        return IMUX_OK;
    TRY(cuda_load(error));
    return cuda_check(
        cuda.pointer_attribute(ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, (CUdeviceptr)tensor->data),
        "finding an array's GPU", error);
}

struct work {
    const imux_tensor *to, *from; /* a copy, if `to` is set */
    CUstream stream;
    bool is_whole_gpu;
};

static imux_status perform(const struct work *work, imux_error *error)
{
    const imux_tensor *to = work->to, *from = work->from;
    if (to)
        TRY(cuda_copy(to->data, to->memory, from->data, from->memory, from->size, work->stream, error));
    return cuda_check(work->is_whole_gpu ? cuda.context_synchronize() : cuda.stream_synchronize(work->stream),
                      "waiting for the GPU", error);
}

static imux_status perform_in(CUcontext context, const struct work *work, imux_error *error)
{
    TRY(cuda_check(cuda.context_push(context), "using the GPU's context", error));
    imux_status status = perform(work, error);
    cuda.context_pop(&context);
    return status;
}

/* In the primary context of the GPU that holds the tensor. */
static imux_status perform_on_its_gpu(const imux_tensor *tensor, const struct work *work, imux_error *error)
{
    int ordinal;
    CUdevice device;
    CUcontext context;
    if (tensor->size == 0)
        return IMUX_OK;
    TRY(find_ordinal(tensor, &ordinal, error));
    TRY(cuda_check(cuda.device_get(&device, ordinal), "finding an array's GPU", error));
    TRY(cuda_check(cuda.primary_retain(&context, device), "opening the GPU's context", error));
    imux_status status = perform_in(context, work, error);
    cuda.primary_release(device);
    return status;
}

static PyObject *wait_for(const imux_tensor *tensor, const struct work *work)
{
    imux_error error;
    imux_status status;
    WITHOUT_GIL(status = perform_on_its_gpu(tensor, work, &error));
    return succeeded(status, &error) ? none() : NULL;
}

PyObject *gpu_ordinal(PyObject *module, PyObject *arguments)
{
    (void)module;
    struct tensor *tensor;
    imux_error error;
    int ordinal;
    if (!PyArg_ParseTuple(arguments, "O!", tensor_type, &tensor))
        return NULL;
    imux_status status = find_ordinal(&tensor->described, &ordinal, &error);
    return succeeded(status, &error) ? PyLong_FromLong(ordinal) : NULL;
}

PyObject *gpu_copy(PyObject *module, PyObject *arguments)
{
    (void)module;
    struct tensor *to, *from;
    if (!PyArg_ParseTuple(arguments, "O!O!", tensor_type, &to, tensor_type, &from))
        return NULL;
    struct work work = {.to = &to->described, .from = &from->described};
    if (work.to->size != work.from->size)
        return raise_status(IMUX_INVALID_ARGUMENT, "cannot copy %zu bytes into %zu", work.from->size,
                            work.to->size);
    return wait_for(work.to->memory == IMUX_DEVICE ? work.to : work.from, &work);
}

PyObject *gpu_hold(PyObject *module, PyObject *arguments)
{
    (void)module;
    struct tensor *tensor;
    unsigned long stream;
    imux_status status;
    if (!PyArg_ParseTuple(arguments, "O!k", tensor_type, &tensor, &stream))
        return NULL;
    WITHOUT_GIL(status = imux_hold_for_stream(tensor->described.buffer, (void *)stream, NULL));
    return PyBool_FromLong(status == IMUX_OK);
}

static imux_status await_stream(CUstream stream, imux_error *error)
{
    TRY(cuda_load(error));
    return perform(&(struct work){.stream = stream}, error);
}

bool gpu_await_stream(void *stream)
{
    imux_error error;
    imux_status status;
    WITHOUT_GIL(status = await_stream(stream, &error));
    return succeeded(status, &error);
}

PyObject *gpu_synchronize(PyObject *module, PyObject *arguments)
{
    (void)module;
    struct tensor *tensor;
    unsigned long stream;
    if (!PyArg_ParseTuple(arguments, "O!k", tensor_type, &tensor, &stream))
        return NULL;
    return wait_for(&tensor->described,
                    &(struct work){.stream = (CUstream)stream, .is_whole_gpu = stream == 0});
}
