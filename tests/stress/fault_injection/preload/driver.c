/* Stands between our code and the CUDA driver, whether that is the double or the real one. */
#include <string.h>

#include "shared/gpu/cuda_driver.h"
#include "shared/util/util.h"
#include "tests/stress/fault_injection/preload/internal.h"

/* Our calls pass only integers and pointers, and one a handle of 64 bytes, so one signature forwards them
 * all. */
struct stack_words {
    uintptr_t words[2];
};
#define PARAMETERS                                                                                           \
    uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d, uintptr_t e, uintptr_t f, struct stack_words g,      \
        struct stack_words h, struct stack_words i, struct stack_words j
#define ARGUMENTS a, b, c, d, e, f, g, h, i, j

typedef CUresult any_function(PARAMETERS);

static PFN_cuGetProcAddress_v12000 get_real_address;

/* These need no memory, so they fail only when the GPU is beyond use. */
static bool acquires_nothing(const char *name)
{
    static const char *const verbs[] = {"Free",  "Destroy", "Release", "Unregister",
                                        "Unmap", "Close",   "Current", "Synchronize"};
    for (size_t i = 0; i < COUNT_OF(verbs); i++)
        if (strstr(name, verbs[i]))
            return true;
    return false;
}

static CUresult forward(const char *name, void *caller, any_function *real, PARAMETERS)
{
    struct origin origin = origin_find(name, caller);
    origin.breaks_gpu = acquires_nothing(name);
    if (strcmp(name, "cuGetErrorName") == 0 || !plan_fails(&origin))
        return real(ARGUMENTS);
    /* Like close, they do their work all the same, since the double's streams keep running. */
    if (origin.breaks_gpu && strcmp(name, "cuCtxPushCurrent") != 0)
        real(ARGUMENTS);
    return CUDA_ERROR_OUT_OF_MEMORY;
}

#define DEFINE_STAND_IN(field, name, version)                                                                \
    static any_function *real_##field;                                                                       \
    static CUresult stand_in_##field(PARAMETERS)                                                             \
    {                                                                                                        \
        return forward(#name, CALLER, real_##field, ARGUMENTS);                                              \
    }
CUDA_FUNCTIONS(DEFINE_STAND_IN)

static const struct {
    const char *name;
    int version;
    any_function **real, *stand_in;
} functions[] = {
#define LIST_STAND_IN(field, name, version) {#name, version, &real_##field, stand_in_##field},
    CUDA_FUNCTIONS(LIST_STAND_IN)};

CUresult cuGetProcAddress(const char *symbol, void **pfn, int cudaVersion, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *symbolStatus)
{
    CUresult result = get_real_address(symbol, pfn, cudaVersion, flags, symbolStatus);
    for (size_t i = 0; result == CUDA_SUCCESS && *pfn && i < COUNT_OF(functions); i++) {
        if (strcmp(functions[i].name, symbol) == 0 && functions[i].version == cudaVersion) {
            *functions[i].real = (any_function *)*pfn;
            *pfn = (void *)functions[i].stand_in;
        }
    }
    return result;
}

void *driver_open(const char *name, int flags)
{
    Dl_info self;
    void *driver = REAL(dlopen)(name, flags);
    if (!driver)
        return NULL;
    get_real_address = (PFN_cuGetProcAddress_v12000)dlsym(driver, "cuGetProcAddress_v2");
    dladdr(&get_real_address, &self);
    return REAL(dlopen)(self.dli_fname, RTLD_NOW | RTLD_NOLOAD);
}
