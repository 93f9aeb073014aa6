#include "broker/backends/onnx/environment.h"

#include <dlfcn.h>
#include <string.h>

#include "broker/resources/heap.h"
#include "shared/util/cpus.h"

/*
 * How long the pool's threads spin for more work. That bridges the gaps between a run's operators: without it
 * MiniLM takes a third longer. Any longer takes the core that a client needs next, and the runtime's default
 * is 30 ms.
 */
enum { SPIN_US = 25 };

static bool has_pool, is_open;
static OrtMemoryInfo *memory_info;

/* The runtime never checks for NULL, so an allocator has to fail as its own does, with a C++ exception. */
static void (*throw_bad_alloc)(void);

/* The pool's own threads are never refused, since an exception there would end the process. */
static _Thread_local bool may_refuse;
static _Thread_local imux_error refusal;

static void *allocate(OrtAllocator *allocator, size_t size)
{
    (void)allocator;
    void *data = heap_allocate(size, may_refuse && throw_bad_alloc ? &refusal : NULL);
    if (!data && throw_bad_alloc)
        throw_bad_alloc();
    return data;
}

static void release(OrtAllocator *allocator, void *data)
{
    (void)allocator;
    heap_free(data);
}

static const OrtMemoryInfo *describe(const OrtAllocator *allocator)
{
    (void)allocator;
    return memory_info;
}

static imux_status register_allocator(imux_error *error)
{
    static OrtAllocator allocator = {
        .version = ORT_OLDEST_RELEASE, .Alloc = allocate, .Free = release, .Info = describe};
    void *library = dlopen("libstdc++.so.6", RTLD_NOW | RTLD_NOLOAD);
    throw_bad_alloc = library ? (void (*)(void))dlsym(library, "_ZSt17__throw_bad_allocv") : NULL;
    if (!memory_info)
        TRY_ORT(ort->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &memory_info));
    return ort_check(ort->RegisterAllocator(ort_environment, &allocator), IMUX_SYSTEM_ERROR, error);
}

/*
 * The runtime has a call to limit the spinning of a session's own pool, but none for the shared one. So this
 * writes the field itself, provided that the options start exactly as those of the releases that have it do.
 */
static bool limit_spinning(OrtThreadingOptions *options, int threads)
{
    struct {
        int threads;
        bool sets_affinity, spins;
        int spin_us, backoff;
    } start;
    memcpy(&start, options, sizeof start);
    if (start.threads != threads || start.spin_us != -1 || start.backoff != 1)
        return false;
    start.spin_us = SPIN_US;
    memcpy(options, &start, sizeof start);
    return true;
}

static imux_status open_with(OrtThreadingOptions *options, imux_error *error)
{
    int threads = cpu_count();
    TRY_ORT(ort->SetGlobalIntraOpNumThreads(options, threads));
    TRY_ORT(ort->SetGlobalInterOpNumThreads(options, 1));
    has_pool = limit_spinning(options, threads);
    return ort_open_environment(has_pool ? options : NULL, error);
}

static imux_status open_environment(imux_error *error)
{
    OrtThreadingOptions *options;
    TRY_ORT(ort->CreateThreadingOptions(&options));
    imux_status status = open_with(options, error);
    ort->ReleaseThreadingOptions(options);
    return status;
}

imux_status onnx_environment_open(imux_error *error)
{
    if (is_open)
        return IMUX_OK;
    TRY(ort_load(error));
    if (!ort_environment)
        TRY(open_environment(error));
    TRY(register_allocator(error));
    is_open = true;
    return IMUX_OK;
}

bool onnx_environment_has_pool(void)
{
    return has_pool;
}

void onnx_environment_enter(void)
{
    may_refuse = true;
    refusal.status = IMUX_OK;
}

imux_status onnx_environment_leave(imux_status status, imux_error *error)
{
    may_refuse = false;
    return status == IMUX_OK || refusal.status == IMUX_OK || error->fatal ? status
                                                                          : error_copy(error, &refusal);
}
