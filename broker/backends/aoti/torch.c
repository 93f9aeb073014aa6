#include "broker/backends/aoti/torch.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "shared/util/error.h"
#include "shared/util/tensor.h"
#include "shared/util/util.h"

/* Its headers are C++, so the prototypes are repeated here. */
#define FUNCTIONS(X)                                                                                         \
    X(device_type_cpu, (void))                                                                               \
    X(device_type_cuda, (void))                                                                              \
    X(create_tensor_from_blob,                                                                               \
      (void *data, int64_t rank, const int64_t *shape, const int64_t *strides, int64_t offset,               \
       int32_t dtype, int32_t device, int32_t index, torch_tensor **created))                                \
    X(empty_strided, (int64_t rank, const int64_t *shape, const int64_t *strides, int32_t dtype,             \
                      int32_t device, int32_t index, torch_tensor **created))                                \
    X(delete_tensor_object, (torch_tensor *))                                                                \
    X(get_dtype, (torch_tensor *, int32_t *))                                                                \
    X(get_dim, (torch_tensor *, int64_t *))                                                                  \
    X(get_sizes, (torch_tensor *, int64_t **))                                                               \
    X(get_data_ptr, (torch_tensor *, void **))                                                               \
    X(is_contiguous, (torch_tensor *, bool *))                                                               \
    X(zero_, (torch_tensor *))                                                                               \
    X(copy_, (torch_tensor *, torch_tensor *, int32_t non_blocking))

#define GPU_FUNCTIONS(X)                                                                                     \
    X(create_cuda_stream_guard, (void *stream, int32_t index, void **guard))                                 \
    X(delete_cuda_stream_guard, (void *guard))

#define FIELD(name, parameters) int32_t(*name) parameters; // NOLINT(bugprone-macro-parentheses)
#define NAME(name, parameters) "aoti_torch_" #name,

static const char *const function_names[] = {FUNCTIONS(NAME)};
static const char *const gpu_function_names[] = {GPU_FUNCTIONS(NAME)};
static const char *const thread_function_names[] = {"torch_get_num_threads", "omp_set_num_threads"};

static struct {
    FUNCTIONS(FIELD)
} torch;

static struct {
    GPU_FUNCTIONS(FIELD)
} gpu;

static struct {
    int32_t (*get)(uint32_t *count);
    void (*set)(int count);
} threads;

enum { DTYPE_LIMIT = 32, NO_DTYPE = -1 };

static char library_path[PATH_MAX] = "libtorch.so";
static char release[sizeof "255.255."];
static int32_t dtypes[DTYPE_LIMIT];
static bool has_gpu;
static imux_error load_error;

void torch_configure(const char *folder)
{
    char given[PATH_MAX];
    folder = folder ? folder : getenv("INFERMUX_LIBTORCH");
    if (folder && folder[0]) {
        snprintf(given, sizeof given, "%s/libtorch.so", folder);
        /* It finds its parts beside itself, and conda's torch/lib holds only links. */
        if (!realpath(given, library_path))
            memcpy(library_path, given, sizeof given);
    }
    /* The first copy to load serves all. The bundled one suits every runtime; the system's may not. */
    dlopen("libstdc++.so.6", RTLD_NOW | RTLD_LOCAL);
    /* LLVM's OpenMP would spin for 200 ms after a run, on the cores that clients need. */
    setenv("KMP_BLOCKTIME", "1", 0);
}

imux_status torch_find_functions(void *library, const char *const *names, size_t count, void *table,
                                 imux_error *error)
{
    for (size_t i = 0; i < count; i++) {
        void *function = dlsym(library, names[i]);
        if (!function)
            return error_set(error, IMUX_UNSUPPORTED, "it lacks %s", names[i]);
        memcpy((char *)table + i * sizeof function, &function, sizeof function);
    }
    return IMUX_OK;
}

static void find_dtypes(void *library)
{
    for (unsigned dtype = 0; dtype < DTYPE_LIMIT; dtype++) {
        char name[64];
        snprintf(name, sizeof name, "aoti_torch_dtype_%s", dtype_name(dtype));
        int32_t (*number)(void) = (int32_t(*)(void))dlsym(library, name);
        dtypes[dtype] = number ? number() : NO_DTYPE;
    }
}

static imux_status open_library(imux_error *error)
{
    void *library = dlopen(library_path, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return error_set(error, IMUX_NOT_FOUND, "cannot load libtorch: %.250s", dlerror());
    uint64_t (*get_version)(void) = (uint64_t(*)(void))dlsym(library, "aoti_torch_abi_version");
    if (!get_version)
        return error_set(error, IMUX_UNSUPPORTED, "'%.200s' is too old to tell its version", library_path);
    snprintf(release, sizeof release, "%u.%u.", (uint8_t)(get_version() >> 56),
             (uint8_t)(get_version() >> 48));
    find_dtypes(library);
    has_gpu = torch_find_functions(library, gpu_function_names, COUNT_OF(gpu_function_names), &gpu, NULL) ==
              IMUX_OK;
    if (torch_find_functions(library, function_names, COUNT_OF(function_names), &torch, error) == IMUX_OK &&
        torch_find_functions(library, thread_function_names, COUNT_OF(thread_function_names), &threads,
                             error) == IMUX_OK)
        return IMUX_OK;
    error_add_context(error, "'%.200s' is release %sx", library_path, release);
    return IMUX_UNSUPPORTED;
}

static void open_library_once(void)
{
    open_library(&load_error);
}

static imux_status check_library(const char *version, imux_memory memory, imux_error *error)
{
    if (load_error.status != IMUX_OK)
        return error_copy(error, &load_error);
    if (strncmp(version, release, strlen(release)) != 0)
        return error_set(error, IMUX_UNSUPPORTED, "'%.200s' is release %sx", library_path, release);
    if (memory == IMUX_DEVICE && !has_gpu)
        return error_set(error, IMUX_UNSUPPORTED, "'%.200s' is built without CUDA", library_path);
    return IMUX_OK;
}

imux_status torch_load(const char *version, imux_memory memory, imux_error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, open_library_once);
    return error_within(check_library(version, memory, error), error,
                        "it needs PyTorch %.40s; give --libtorch that release's folder torch/lib", version);
}

void torch_use_threads(int count)
{
    /* The first question also sets a new thread's default, which must not come later. */
    uint32_t current;
    if (threads.get(&current) == 0 && current != (uint32_t)count)
        threads.set(count);
}

imux_status torch_enter_stream(struct torch_device device, void *stream, void **guard, imux_error *error)
{
    *guard = NULL;
    if (device.memory == IMUX_HOST)
        return IMUX_OK;
    return torch_check(gpu.create_cuda_stream_guard(stream, device.index, guard), "use the stream", error);
}

void torch_leave_stream(void *guard)
{
    if (guard)
        gpu.delete_cuda_stream_guard(guard);
}

static imux_status lay_out(const imux_tensor *tensor, int64_t *strides, imux_error *error)
{
    if (dtypes[tensor->dtype] == NO_DTYPE)
        return error_set(error, IMUX_UNSUPPORTED, "libtorch has no type %s", dtype_name(tensor->dtype));
    int64_t stride = 1;
    for (uint32_t i = tensor->rank; i-- > 0; stride *= MAX(tensor->shape[i], 1))
        strides[i] = stride;
    return IMUX_OK;
}

static int32_t device_type(struct torch_device device)
{
    return device.memory == IMUX_DEVICE ? torch.device_type_cuda() : torch.device_type_cpu();
}

imux_status torch_wrap(const imux_tensor *tensor, struct torch_device device, torch_tensor **wrapped,
                       imux_error *error)
{
    int64_t strides[IMUX_MAX_RANK];
    TRY(lay_out(tensor, strides, error));
    return torch_check(torch.create_tensor_from_blob(tensor->data, tensor->rank, tensor->shape, strides, 0,
                                                     dtypes[tensor->dtype], device_type(device), device.index,
                                                     wrapped),
                       "wrap a tensor", error);
}

imux_status torch_allocate(const imux_tensor *like, const int64_t *strides, struct torch_device device,
                           torch_tensor **allocated, imux_error *error)
{
    int64_t row_major[IMUX_MAX_RANK];
    TRY(lay_out(like, row_major, error));
    return torch_check(torch.empty_strided(like->rank, like->shape, strides ? strides : row_major,
                                           dtypes[like->dtype], device_type(device), device.index, allocated),
                       "allocate a tensor", error);
}

imux_status torch_zero(torch_tensor *tensor, imux_error *error)
{
    return torch_check(torch.zero_(tensor), "zero a tensor", error);
}

imux_status torch_copy(torch_tensor *to, torch_tensor *from, imux_error *error)
{
    return torch_check(torch.copy_(to, from, false), "copy a tensor", error);
}

imux_status torch_describe(torch_tensor *tensor, imux_tensor *described, imux_error *error)
{
    int32_t dtype;
    int64_t rank, *shape;
    bool is_row_major;
    TRY(torch_check(torch.get_dtype(tensor, &dtype) || torch.get_dim(tensor, &rank) ||
                        torch.get_sizes(tensor, &shape) || torch.get_data_ptr(tensor, &described->data) ||
                        torch.is_contiguous(tensor, &is_row_major),
                    "describe a tensor", error));
    if (dtype != dtypes[described->dtype] || rank > IMUX_MAX_RANK)
        return error_set(error, IMUX_EXECUTION_FAILED, "'%s' is not the %s tensor that the package declares",
                         described->name, dtype_name(described->dtype));
    described->rank = (uint32_t)rank;
    for (int64_t i = 0; i < rank; i++)
        described->shape[i] = shape[i];
    if (!is_row_major)
        described->data = NULL;
    return tensor_size(described, &described->size, error);
}

void torch_delete(torch_tensor **tensors, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        torch_tensor *tensor = tensors[i];
        if (!tensor)
            continue;
        torch.delete_tensor_object(tensor);
        for (size_t later = i; later < count; later++)
            tensors[later] = tensors[later] == tensor ? NULL : tensors[later];
    }
}
