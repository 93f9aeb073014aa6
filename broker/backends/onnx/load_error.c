#include "broker/backends/onnx/load_error.h"

#include <regex.h>
#include <string.h>

#include "shared/util/text.h"
#include "shared/util/util.h"

#define TOO_NEW                                                                                              \
    "it is newer than this runtime; export it for an older one (IR version 8 with opset 17 is safe), or "    \
    "give a newer runtime with --onnxruntime"
#define MISSING "a file of its weights is missing; put that in the folder that the model's path names"
#define OUTSIDE "a file of its weights lies outside its folder; move or copy that there"
#define CUSTOM "it needs a custom operator; name its library in the option custom_operators"

/* A symptom's one or two groups are the part of the runtime's message that is worth quoting. */
static const struct {
    const char *symptom, *advice;
} known[] = {
    {"(Unsupported model IR version.*)", TOO_NEW},
    {"(Opset [0-9]+ is under development).*(\\. Current official support.*)", TOO_NEW},
    {"(Could not find an implementation.*|Failed to find kernel for [^ ]*)",
     "an operator has no CPU kernel for its types or its opset; export the model with float32 and opset 17, "
     "or give a newer runtime with --onnxruntime"},
    {"([^ ]* is not a registered function/op)", CUSTOM},
    {"(No opset import for domain '[^']+')", CUSTOM},
    {"(No Op registered for.*)",
     "an operator is unknown; export it with standard ones, or give a newer runtime with --onnxruntime"},
    {"(Attempting to get index by a name which does not exist:[^ ]*)",
     "the runtime's optimizer fails on it; give it the option 'optimization: extended'"},
    {"(Failed to construct locale with name:[^:]*)",
     "it needs a locale that this machine lacks; install that, or export it for C.UTF-8, in skl2onnx with "
     "options={TfidfVectorizer: {'locale': 'C.UTF-8'}}"},
    {"(Protobuf parsing failed|ModelProto does not have a graph|No graph was found)",
     "it is not an ONNX file, or not a whole one; export it as ONNX, or download it again, with "
     "'git lfs pull' if it is a Git LFS pointer"},
    {"(External data path does not exist: \").*/([^/]*)$", MISSING},
    {"(External data path escapes model directory\\. External data path: \"[^\"]*\")", OUTSIDE},
    {"cannot get file size: ([^[]*\\[).*/([^/]*)$", MISSING},
    {"(External initializer: .*out of bounds.*)",
     "a file of its weights is too short; download it again, with 'git lfs pull' if it is a Git LFS pointer"},
    {"(External data path: \"[^\"]*\").*( escapes)", OUTSIDE},
};

static bool quote(const char *message, const char *symptom, char *quotation, size_t capacity)
{
    regex_t pattern;
    regmatch_t groups[3];
    if (regcomp(&pattern, symptom, REG_EXTENDED) != 0)
        return false;
    bool matches = regexec(&pattern, message, COUNT_OF(groups), groups, 0) == 0;
    regfree(&pattern);
    for (size_t i = 1; matches && i < COUNT_OF(groups) && groups[i].rm_so >= 0; i++)
        text_append(quotation, capacity, "%.*s", (int)(groups[i].rm_eo - groups[i].rm_so),
                    message + groups[i].rm_so);
    return matches;
}

static const char *after(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0 ? text + strlen(start) : text;
}

static void explain(const char *message, const char *path, imux_error *error)
{
    char quotation[IMUX_MAX_MESSAGE + 1] = "";
    for (size_t i = 0; i < COUNT_OF(known); i++) {
        if (!quote(message, known[i].symptom, quotation, sizeof quotation))
            continue;
        ort_write_error(error, IMUX_INVALID_ARGUMENT, quotation);
        error_add_context(error, "%s. ONNX Runtime %s says", known[i].advice, ort_version);
        return;
    }
    /* A long path would leave no room for the reason. */
    const char *reason = after(after(after(message, "Load model from "), path), " failed:");
    ort_write_error(error, IMUX_INVALID_ARGUMENT, reason);
    error_add_context(error, "ONNX Runtime %s cannot load it", ort_version);
}

imux_status onnx_load_error_check(OrtStatus *result, const char *path, const char *source, imux_error *error)
{
    if (!result)
        return IMUX_OK;
    explain(ort->GetErrorMessage(result), path, error);
    ort->ReleaseStatus(result);
    error_add_context(error, "%.80s", basename(source));
    return IMUX_INVALID_ARGUMENT;
}
