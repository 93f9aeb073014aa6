#include "broker/backends/onnx/graph_file.h"

#include <stdlib.h>
#include <string.h>

#include "broker/backends/onnx/proof/onnx.pb-c.h"
#include "shared/util/error.h"
#include "shared/util/files.h"
#include "shared/util/util.h"

#define LARGE_TENSOR (4 * KIB)

static bool is_unchanged(const char *path, const struct stat *before)
{
    struct stat now;
    return !before || (stat(path, &now) == 0 && now.st_dev == before->st_dev &&
                       now.st_ino == before->st_ino && now.st_size == before->st_size &&
                       memcmp(&now.st_mtim, &before->st_mtim, sizeof now.st_mtim) == 0);
}

struct onnx_graph *onnx_graph_file_read(const char *path, const struct stat *loaded, struct refusal *refusal)
{
    struct mapped_file file = {.bytes = NULL};
    if (is_unchanged(path, loaded))
        file = loaded ? file_read(path) : file_map(path);
    struct onnx_graph *graph = file.bytes ? onnx_graph_parse(file.bytes, file.size, refusal) : NULL;
    file_unmap(&file);
    if (file.bytes && is_unchanged(path, loaded))
        return graph;
    onnx_graph_free(graph);
    error_write(&refusal->reason, IMUX_UNSUPPORTED,
                "its file changed, or could not be read again, as it was loaded");
    refusal->remedy = REMEDY_RELOAD;
    return NULL;
}

static void strip_tensor(Onnx__Tensor *tensor)
{
    if (tensor && tensor->raw_data.len > LARGE_TENSOR)
        tensor->raw_data.len = 0;
    if (tensor && tensor->n_float_data > LARGE_TENSOR / sizeof(float))
        tensor->n_float_data = 0;
}

static void strip_graph(const Onnx__Graph *graph)
{
    for (size_t i = 0; i < graph->n_initializers; i++)
        strip_tensor(graph->initializers[i]);
    for (size_t i = 0; i < graph->n_nodes; i++)
        for (size_t a = 0; a < graph->nodes[i]->n_attributes; a++)
            strip_tensor(graph->nodes[i]->attributes[a]->tensor);
}

static imux_status write_model(const Onnx__Model *model, const char *path, imux_error *error)
{
    uint8_t *bytes = malloc(onnx__model__get_packed_size(model));
    imux_status status = bytes && file_create(path, bytes, onnx__model__pack(model, bytes))
                             ? IMUX_OK
                             : error_from_errno(error, "cannot write '%s'", path);
    free(bytes);
    return status;
}

imux_status onnx_graph_file_strip(const char *path, const char *stripped, imux_error *error)
{
    struct mapped_file file = file_map(path);
    Onnx__Model *model = onnx__model__unpack(NULL, file.size, file.bytes);
    file_unmap(&file);
    if (model && model->graph)
        strip_graph(model->graph);
    imux_status status = model && model->graph
                             ? write_model(model, stripped, error)
                             : error_set(error, IMUX_UNSUPPORTED, "its file is no ONNX graph");
    onnx__model__free_unpacked(model, NULL);
    return status;
}
