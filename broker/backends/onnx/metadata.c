#include "broker/backends/onnx/metadata.h"

#include <stdlib.h>
#include <string.h>

static void free_text(const void *text)
{
    OrtAllocator *allocator;
    if (text &&
        ort_check(ort->GetAllocatorWithDefaultOptions(&allocator), IMUX_OUT_OF_MEMORY, NULL) == IMUX_OK)
        allocator->Free(allocator, (void *)text);
}

static int compare_keys(const void *a, const void *b)
{
    return strcmp(((const imux_option *)a)->key, ((const imux_option *)b)->key);
}

static imux_status read_pairs(struct onnx_metadata *metadata, const OrtModelMetadata *found,
                              imux_error *error)
{
    OrtAllocator *allocator;
    char **keys;
    int64_t count;
    TRY_ORT(ort->GetAllocatorWithDefaultOptions(&allocator));
    TRY_ORT(ort->ModelMetadataGetCustomMetadataMapKeys(found, allocator, &keys, &count));
    metadata->pairs = calloc((size_t)count + 1, sizeof *metadata->pairs);
    for (int64_t i = 0; i < count; i++) {
        if (metadata->pairs)
            metadata->pairs[metadata->count++].key = keys[i];
        else
            free_text(keys[i]);
    }
    free_text((void *)keys);
    if (!metadata->pairs)
        return error_set(error, IMUX_OUT_OF_MEMORY, "no memory for its metadata");
    qsort(metadata->pairs, metadata->count, sizeof *metadata->pairs, compare_keys);
    for (imux_option *pair = metadata->pairs; pair < metadata->pairs + count; pair++)
        TRY_ORT(
            ort->ModelMetadataLookupCustomMetadataMap(found, allocator, pair->key, (char **)&pair->value));
    return IMUX_OK;
}

imux_status onnx_metadata_read(struct onnx_metadata *metadata, const OrtSession *session, imux_error *error)
{
    OrtModelMetadata *found;
    onnx_metadata_destroy(metadata);
    TRY_ORT(ort->SessionGetModelMetadata(session, &found));
    imux_status status = read_pairs(metadata, found, error);
    ort->ReleaseModelMetadata(found);
    return status;
}

void onnx_metadata_destroy(struct onnx_metadata *metadata)
{
    for (size_t i = 0; i < metadata->count; i++) {
        free_text(metadata->pairs[i].key);
        free_text(metadata->pairs[i].value);
    }
    free(metadata->pairs);
    *metadata = (struct onnx_metadata){.count = 0};
}
