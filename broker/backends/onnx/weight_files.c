#include "broker/backends/onnx/weight_files.h"

#include <stdlib.h>
#include <string.h>

#include "broker/backends/onnx/files.h"
#include "shared/util/files.h"
#include "shared/util/pages.h"

enum { FIRST_RELEASE_WITH_FILES_IN_MEMORY = 18 };

static imux_status add(void *context, const char *source, const char *name, imux_error *error)
{
    struct onnx_weight_files *files = context;
    size_t count = files->count;
    for (size_t i = 0; i < count; i++)
        if (strcmp(((char **)files->names.bytes)[i], name) == 0)
            return IMUX_OK;
    TRY(dynamic_array_reserve(&files->names, (count + 1) * sizeof(char *), error));
    TRY(dynamic_array_reserve(&files->contents, (count + 1) * sizeof(char *), error));
    TRY(dynamic_array_reserve(&files->sizes, (count + 1) * sizeof(size_t), error));
    struct mapped_file file = file_read(source);
    char *kept_name = ((char **)files->names.bytes)[count] = strdup(name);
    ((char **)files->contents.bytes)[count] = file.bytes;
    ((size_t *)files->sizes.bytes)[count] = file.size;
    files->count++;
    return file.bytes && kept_name ? IMUX_OK : error_from_errno(error, "cannot read '%s'", source);
}

imux_status onnx_weight_files_lend(struct onnx_weight_files *files, const char *model,
                                   OrtSessionOptions *settings, imux_error *error)
{
    if (ort_release < FIRST_RELEASE_WITH_FILES_IN_MEMORY)
        return IMUX_OK;
    imux_status status = onnx_files_visit_weights(model, add, files, error);
    if (status != IMUX_OK || files->count == 0)
        return status == IMUX_OUT_OF_MEMORY ? status : IMUX_OK;
    return ort_check(ort->AddExternalInitializersFromFilesInMemory(settings, files->names.bytes,
                                                                   files->contents.bytes, files->sizes.bytes,
                                                                   files->count),
                     IMUX_INVALID_ARGUMENT, error);
}

void onnx_weight_files_release(struct onnx_weight_files *files)
{
    for (size_t i = 0; i < files->count; i++) {
        free(((char **)files->names.bytes)[i]);
        pages_unmap(((char **)files->contents.bytes)[i], ((size_t *)files->sizes.bytes)[i]);
    }
    free(files->names.bytes);
    free(files->contents.bytes);
    free(files->sizes.bytes);
}
