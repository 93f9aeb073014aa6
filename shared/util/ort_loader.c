#include "shared/util/ort_loader.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <regex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "shared/util/util.h"

const OrtApi *ort;
OrtEnv *ort_environment;

const char *ort_version;
int ort_release;

static const char *library_path = "libonnxruntime.so.1";
static imux_error load_error;
static bool takes_onnx_numbers;

void ort_configure(const char *library)
{
    /* dlopen would not look for a bare name in the working directory. */
    static char resolved[PATH_MAX];
    if (library)
        library_path = realpath(library, resolved) ? resolved : library;
    setenv("ORT_DISABLE_TELEMETRY", "1", 1);
}

/* The runtime names its source as "file.cc:12 Function ", or "/path/file.cc:12 void Some::Function(int) ". */
#define SOURCE_LINE "(/[^ ]*/)?[a-zA-Z0-9_]+\\.(cc|h):[0-9]+ "
#define PARAMETERS "\\(([^()]|\\([^()]*\\))*\\)"
#define PROTOTYPE "[^(]*::[^ (]+(" PARAMETERS "(::<lambda)?>?)+( const)?( \\[with [^]]*\\])?"

/* A prototype can be longer than a whole message of ours. */
static void drop_source_locations(char *text)
{
    regex_t location;
    regmatch_t match;
    if (regcomp(&location, SOURCE_LINE "(" PROTOTYPE "|[^ ]+) *", REG_EXTENDED) != 0)
        return;
    while (regexec(&location, text, 1, &match, 0) == 0)
        memmove(text + match.rm_so, text + match.rm_eo, strlen(text + match.rm_eo) + 1);
    regfree(&location);
}

void ort_write_error(imux_error *error, imux_status status, const char *message)
{
    char line[4 * KIB];
    snprintf(line, sizeof line, "%s", message);
    /* The runtime's messages run over several lines, and may end with a line break. */
    for (char *next = line; (next = strchr(next, '\n'));)
        *next = next[1] ? ' ' : '\0';
    /* After this, a failed CUDA call has only its host and its place in the source. */
    char *details = strstr(line, " ; GPU=");
    if (details)
        *details = '\0';
    if (error && (strstr(line, ".cc:") || strstr(line, ".h:")))
        drop_source_locations(line);
    error_write(error, status, "%s", line);
}

imux_status ort_check(OrtStatus *result, imux_status status, imux_error *error)
{
    if (!result)
        return IMUX_OK;
    ort_write_error(error, status, ort->GetErrorMessage(result));
    ort->ReleaseStatus(result);
    return status;
}

/* Some releases report a type by their own number, but are told it by ONNX's. */
static bool probe_numbering(void)
{
    OrtAllocator *allocator;
    OrtValue *value = NULL;
    OrtTensorTypeAndShapeInfo *info = NULL;
    ONNXTensorElementDataType type = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
    if (ort_check(ort->GetAllocatorWithDefaultOptions(&allocator), IMUX_UNSUPPORTED, NULL) == IMUX_OK &&
        ort_check(
            ort->CreateTensorAsOrtValue(allocator, NULL, 0, (ONNXTensorElementDataType)IMUX_UINT2, &value),
            IMUX_UNSUPPORTED, NULL) == IMUX_OK &&
        ort_check(ort->GetTensorTypeAndShape(value, &info), IMUX_UNSUPPORTED, NULL) == IMUX_OK)
        ort_check(ort->GetTensorElementType(info, &type), IMUX_UNSUPPORTED, NULL);
    ort->ReleaseTensorTypeAndShapeInfo(info);
    ort->ReleaseValue(value);
    return ort_to_dtype(type) == IMUX_UINT2;
}

static imux_status open_library(imux_error *error)
{
    void *library = dlopen(library_path, RTLD_NOW | RTLD_LOCAL);
    const OrtApiBase *(*get_base)(void) =
        library ? (const OrtApiBase *(*)(void))dlsym(library, "OrtGetApiBase") : NULL;
    if (!get_base)
        return error_set(error, IMUX_UNSUPPORTED, "cannot load ONNX Runtime: %s", dlerror());
    ort_version = get_base()->GetVersionString();
    char *dot;
    long major = strtol(ort_version, &dot, 10);
    ort_release = *dot == '.' ? (int)(1000 * (major - 1) + strtol(dot + 1, NULL, 10)) : 0;
    /* Its table only ever grows, so the oldest version's is also the newest's. */
    ort = ort_release >= ORT_OLDEST_RELEASE ? get_base()->GetApi(ORT_OLDEST_RELEASE) : NULL;
    if (!ort)
        return error_set(error, IMUX_UNSUPPORTED, "ONNX Runtime %s is older than 1.%d", ort_version,
                         ORT_OLDEST_RELEASE);
    return IMUX_OK;
}

/* Errors reach the caller as statuses; logging them as well would let clients flood the log. */
imux_status ort_open_environment(const OrtThreadingOptions *threads, imux_error *error)
{
    return ort_check(threads ? ort->CreateEnvWithGlobalThreadPools(ORT_LOGGING_LEVEL_FATAL, "infermux",
                                                                   threads, &ort_environment)
                             : ort->CreateEnv(ORT_LOGGING_LEVEL_FATAL, "infermux", &ort_environment),
                     IMUX_SYSTEM_ERROR, error);
}

static void open_library_once(void)
{
    if (open_library(&load_error) == IMUX_OK)
        takes_onnx_numbers = probe_numbering();
}

imux_status ort_load(imux_error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, open_library_once);
    return load_error.status == IMUX_OK ? IMUX_OK : error_copy(error, &load_error);
}

static const struct {
    imux_dtype ours;
    int theirs;
} renumbered[] = {{IMUX_UINT2, 24}, {IMUX_INT2, 25}, {IMUX_FLOAT8_E8M0, 26}};

imux_dtype ort_to_dtype(ONNXTensorElementDataType type)
{
    for (size_t i = 0; i < COUNT_OF(renumbered); i++)
        if (renumbered[i].theirs == (int)type)
            return renumbered[i].ours;
    return (imux_dtype)type;
}

ONNXTensorElementDataType ort_from_dtype(imux_dtype dtype)
{
    for (size_t i = 0; i < COUNT_OF(renumbered); i++)
        if (renumbered[i].ours == dtype && !takes_onnx_numbers)
            return (ONNXTensorElementDataType)renumbered[i].theirs;
    return (ONNXTensorElementDataType)dtype;
}
