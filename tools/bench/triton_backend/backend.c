/*
 * The leanest ONNX Runtime back end that Triton can have, since its PyPI build has only the slow Python one.
 * It keeps no statistics, its instances share one session, and a lone request's tensors are used in place.
 *
 * All of a server's models are one file, with one float32 output whose dynamic dimensions are named like the
 * first input's. They share the session too, so they must be loaded one at a time.
 * $BENCH_THREADS is the session's intra-op threads, which spin between runs if $BENCH_SPINNING is 1.
 * Any failure ends the server, and with it the benchmark.
 */
#include <limits.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "shared/util/log.h"
#include "shared/util/ort_loader.h"
#include "shared/util/util.h"
#include "tools/bench/triton_backend/api.h"

enum { MAX_INPUTS = 8, MAX_REQUESTS = 256 };

struct port {
    char *name;
    ONNXTensorElementDataType type;
    size_t rank;
    int64_t shape[IMUX_MAX_RANK];
    const char *symbols[IMUX_MAX_RANK];
};

struct staging {
    char *data;
    size_t capacity;
};

struct instance {
    struct staging inputs[MAX_INPUTS], output;
};

struct job {
    triton_handle response;
    void *output;
    size_t output_size;
};

static OrtSession *session;
static OrtMemoryInfo *host;
static struct port inputs[MAX_INPUTS], output;
static const char *input_names[MAX_INPUTS];
static size_t input_count;
static int source_axes[IMUX_MAX_RANK]; /* of the first input, for each dynamic axis of the output */
static int float32;

static _Noreturn void fail(const char *message)
{
    log_line("%s", message);
    _Exit(EXIT_FAILURE);
}

static void must_ort(OrtStatus *status)
{
    if (status)
        fail(ort->GetErrorMessage(status));
}

static void must(triton_handle error)
{
    if (error)
        fail(TRITONSERVER_ErrorMessage(error));
}

/* Loading */

static const char *setting(const char *name)
{
    const char *value = getenv(name);
    if (!value)
        fail("the back end needs $BENCH_THREADS and $BENCH_SPINNING");
    return value;
}

static void open_session(const char *path)
{
    imux_error error;
    OrtSessionOptions *options;
    if (ort_load(&error) != IMUX_OK || (!ort_environment && ort_open_environment(NULL, &error) != IMUX_OK))
        fail(error.message);
    must_ort(ort->CreateSessionOptions(&options));
    must_ort(ort->SetIntraOpNumThreads(options, (int)strtol(setting("BENCH_THREADS"), NULL, 10)));
    if (strcmp(setting("BENCH_SPINNING"), "1") != 0)
        must_ort(ort->AddSessionConfigEntry(options, "session.force_spinning_stop", "1"));
    must_ort(ort->CreateSession(ort_environment, path, options, &session));
    must_ort(ort->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &host));
}

/* `type` is never released, since it holds the symbols. */
static void read_port(struct port *port, const OrtTypeInfo *type)
{
    const OrtTensorTypeAndShapeInfo *tensor;
    must_ort(ort->CastTypeInfoToTensorInfo(type, &tensor));
    must_ort(ort->GetTensorElementType(tensor, &port->type));
    must_ort(ort->GetDimensionsCount(tensor, &port->rank));
    must_ort(ort->GetDimensions(tensor, port->shape, IMUX_MAX_RANK));
    must_ort(ort->GetSymbolicDimensions(tensor, port->symbols, IMUX_MAX_RANK));
}

static void read_ports(void)
{
    OrtAllocator *allocator;
    OrtTypeInfo *type;
    must_ort(ort->GetAllocatorWithDefaultOptions(&allocator));
    must_ort(ort->SessionGetInputCount(session, &input_count));
    if (input_count > MAX_INPUTS)
        fail("the model has too many inputs");
    for (size_t i = 0; i < input_count; i++) {
        must_ort(ort->SessionGetInputName(session, i, allocator, &inputs[i].name));
        must_ort(ort->SessionGetInputTypeInfo(session, i, &type));
        read_port(&inputs[i], type);
        input_names[i] = inputs[i].name;
    }
    must_ort(ort->SessionGetOutputName(session, 0, allocator, &output.name));
    must_ort(ort->SessionGetOutputTypeInfo(session, 0, &type));
    read_port(&output, type);
}

static int find_axis(const char *symbol)
{
    for (size_t axis = 0; axis < inputs[0].rank; axis++)
        if (symbol[0] && strcmp(inputs[0].symbols[axis], symbol) == 0)
            return (int)axis;
    fail("the output has a dynamic dimension that the first input has not");
}

triton_handle TRITONBACKEND_ModelInitialize(triton_handle model)
{
    const char *folder;
    char path[PATH_MAX];
    if (session)
        return NULL;
    must(TRITONBACKEND_ModelRepository(model, &(int){0}, &folder));
    snprintf(path, sizeof path, "%s/1/model.onnx", folder);
    open_session(path);
    malloc_trim(0);
    read_ports();
    for (size_t axis = 0; axis < output.rank; axis++)
        if (output.shape[axis] < 0)
            source_axes[axis] = find_axis(output.symbols[axis]);
    float32 = TRITONSERVER_StringToDataType("FP32");
    return NULL;
}

triton_handle TRITONBACKEND_ModelInstanceInitialize(triton_handle instance)
{
    return TRITONBACKEND_ModelInstanceSetState(instance, calloc(1, sizeof(struct instance)));
}

/* Running */

static char *reserve(struct staging *staging, size_t size)
{
    if (size > staging->capacity) {
        free(staging->data);
        staging->capacity = align_up(size, CACHE_LINE);
        staging->data = aligned_alloc(CACHE_LINE, staging->capacity);
    }
    if (!staging->data)
        fail("out of memory");
    return staging->data;
}

struct given {
    triton_handle handle;
    const int64_t *shape;
    uint64_t size;
    uint32_t part_count;
};

static struct given find_input(triton_handle request, const struct port *port)
{
    struct given given;
    must(TRITONBACKEND_RequestInput(request, port->name, &given.handle));
    must(TRITONBACKEND_InputProperties(given.handle, NULL, NULL, &given.shape, NULL, &given.size,
                                       &given.part_count));
    return given;
}

static void *part_of(const struct given *given, uint32_t part, uint64_t *size)
{
    const void *data;
    must(TRITONBACKEND_InputBuffer(given->handle, part, &data, size, &(int){TRITON_CPU_MEMORY},
                                   &(int64_t){0}));
    return (void *)data;
}

static void *gather(const struct given *given, uint32_t count, char *to)
{
    char *next = to;
    for (const struct given *each = given; each < given + count; each++)
        for (uint32_t part = 0; part < each->part_count; part++) {
            uint64_t size;
            const void *data = part_of(each, part, &size);
            next = mempcpy(next, data, size);
        }
    return to;
}

/* Triton batches only requests whose other dimensions agree. */
static OrtValue *join_input(const struct port *port, struct staging *staging, triton_handle *requests,
                            uint32_t count)
{
    struct given given[MAX_REQUESTS];
    int64_t shape[IMUX_MAX_RANK];
    given[0] = find_input(requests[0], port);
    memcpy(shape, given[0].shape, port->rank * sizeof *shape);
    uint64_t size = given[0].size;
    for (uint32_t i = 1; i < count; i++) {
        given[i] = find_input(requests[i], port);
        shape[0] += given[i].shape[0];
        size += given[i].size;
    }
    bool in_place = count == 1 && given[0].part_count == 1;
    void *data = in_place ? part_of(given, 0, &size) : gather(given, count, reserve(staging, size));
    OrtValue *value;
    must_ort(ort->CreateTensorWithDataAsOrtValue(host, data, size, shape, port->rank, port->type, &value));
    return value;
}

/* Also gives the output's shape. */
static struct job begin_response(triton_handle request, int64_t *shape)
{
    struct job job = {.output_size = sizeof(float)};
    const int64_t *input_shape = find_input(request, &inputs[0]).shape;
    for (size_t axis = 0; axis < output.rank; axis++) {
        shape[axis] = output.shape[axis] < 0 ? input_shape[source_axes[axis]] : output.shape[axis];
        job.output_size *= (size_t)shape[axis];
    }
    triton_handle tensor;
    must(TRITONBACKEND_ResponseNew(&job.response, request));
    must(TRITONBACKEND_ResponseOutput(job.response, &tensor, output.name, float32, shape, output.rank));
    must(TRITONBACKEND_OutputBuffer(tensor, &job.output, job.output_size, &(int){TRITON_CPU_MEMORY},
                                    &(int64_t){0}));
    return job;
}

static void run(struct instance *self, triton_handle *requests, uint32_t count, OrtValue *result)
{
    OrtValue *values[MAX_INPUTS];
    for (size_t i = 0; i < input_count; i++)
        values[i] = join_input(&inputs[i], &self->inputs[i], requests, count);
    must_ort(ort->Run(session, NULL, input_names, (const OrtValue *const *)values, input_count,
                      (const char *const *)&output.name, 1, &result));
    for (size_t i = 0; i < input_count; i++)
        ort->ReleaseValue(values[i]);
    ort->ReleaseValue(result);
}

static void respond(const struct job *jobs, triton_handle *requests, uint32_t count, const char *results)
{
    for (uint32_t i = 0; i < count; results += jobs[i++].output_size) {
        if (count > 1)
            memcpy(jobs[i].output, results, jobs[i].output_size);
        must(TRITONBACKEND_ResponseSend(jobs[i].response, TRITON_FINAL_RESPONSE, NULL));
        must(TRITONBACKEND_RequestRelease(requests[i], TRITON_RELEASE_ALL));
    }
}

triton_handle TRITONBACKEND_ModelInstanceExecute(triton_handle instance, triton_handle *requests,
                                                 uint32_t count)
{
    struct instance *self;
    struct job jobs[MAX_REQUESTS];
    int64_t shape[IMUX_MAX_RANK] = {0}, rows = 0;
    size_t size = 0;
    if (count == 0 || count > MAX_REQUESTS)
        fail("a batch has no requests, or too many");
    must(TRITONBACKEND_ModelInstanceState(instance, (void **)&self));
    for (uint32_t i = 0; i < count; i++) {
        jobs[i] = begin_response(requests[i], shape);
        rows += shape[0];
        size += jobs[i].output_size;
    }
    shape[0] = rows;
    OrtValue *result;
    char *data = count == 1 ? jobs[0].output : reserve(&self->output, size);
    must_ort(ort->CreateTensorWithDataAsOrtValue(host, data, size, shape, output.rank, output.type, &result));
    run(self, requests, count, result);
    respond(jobs, requests, count, data);
    return NULL;
}
