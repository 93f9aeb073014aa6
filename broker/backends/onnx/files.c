#include "broker/backends/onnx/files.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "broker/backends/onnx/proof/onnx.pb-c.h"
#include "shared/util/error.h"
#include "shared/util/files.h"
#include "shared/util/util.h"

#define LOCATION_KEY "location"

/* The runtime's own parser stops at a hundred messages, which is a third as many graphs. */
enum { MAX_NESTING = 40 };

struct search {
    const char *source;
    onnx_file_visitor *visit;
    void *context;
};

imux_status onnx_files_resolve(char path[PATH_MAX], const char *file, const char *name, imux_error *error)
{
    int folder_length = name[0] == '/' ? 0 : (int)(basename(file) - file);
    if (snprintf(path, PATH_MAX, "%.*s%s", folder_length, file, name) >= PATH_MAX)
        return error_set(error, IMUX_INVALID_ARGUMENT, "a path is longer than %d bytes", PATH_MAX - 1);
    return IMUX_OK;
}

static bool lies_beside(const char *real_path, const char *real_file)
{
    return strncmp(real_path, real_file, (size_t)(basename(real_file) - real_file)) == 0;
}

/* A link may lead to where the model's own file really is, as in Hugging Face's cache, but nowhere else. */
static bool stays_with_model(const char *path, const char *model)
{
    char real_path[PATH_MAX], real_model[PATH_MAX], folder[PATH_MAX], real_folder[PATH_MAX + 1];
    if (!realpath(path, real_path) || !realpath(model, real_model) ||
        onnx_files_resolve(folder, model, ".", NULL) != IMUX_OK || !realpath(folder, real_folder))
        return false;
    memcpy(strchr(real_folder, '\0'), "/", 2);
    return lies_beside(real_path, real_model) || lies_beside(real_path, real_folder);
}

static imux_status visit_location(const struct search *search, const char *name, imux_error *error)
{
    char path[PATH_MAX];
    TRY(onnx_files_resolve(path, search->source, name, error));
    if (name[0] == '/' || strstr(name, "../") || !stays_with_model(path, search->source))
        return error_set(error, IMUX_INVALID_ARGUMENT, "'%s' is not in the model's folder", name);
    return search->visit(search->context, path, name, error);
}

static imux_status search_tensor(const struct search *search, const Onnx__Tensor *tensor, imux_error *error)
{
    for (size_t i = 0; tensor && tensor->data_location != 0 && i < tensor->n_external_data; i++) {
        const Onnx__Entry *entry = tensor->external_data[i];
        if (entry->key && entry->value && strcmp(entry->key, LOCATION_KEY) == 0)
            TRY(visit_location(search, entry->value, error));
    }
    return IMUX_OK;
}

static imux_status search_sparse(const struct search *search, const Onnx__SparseTensor *tensor,
                                 imux_error *error)
{
    TRY(search_tensor(search, tensor ? tensor->values : NULL, error));
    return search_tensor(search, tensor ? tensor->indices : NULL, error);
}

static imux_status search_graph(const struct search *search, const Onnx__Graph *graph, int nesting,
                                imux_error *error);

static imux_status search_attribute(const struct search *search, const Onnx__Attribute *attribute,
                                    int nesting, imux_error *error)
{
    for (size_t i = 0; i < attribute->n_graph; i++) {
        Onnx__Graph *graph = onnx__graph__unpack(NULL, attribute->graph[i].len, attribute->graph[i].data);
        imux_status status = search_graph(search, graph, nesting + 1, error);
        onnx__graph__free_unpacked(graph, NULL);
        TRY(status);
    }
    TRY(search_tensor(search, attribute->tensor, error));
    return search_sparse(search, attribute->sparse_tensor, error);
}

static imux_status search_nodes(const struct search *search, Onnx__Node *const *nodes, size_t count,
                                int nesting, imux_error *error)
{
    for (size_t i = 0; i < count; i++)
        for (size_t a = 0; a < nodes[i]->n_attributes; a++)
            TRY(search_attribute(search, nodes[i]->attributes[a], nesting, error));
    return IMUX_OK;
}

static imux_status search_graph(const struct search *search, const Onnx__Graph *graph, int nesting,
                                imux_error *error)
{
    if (!graph || nesting > MAX_NESTING)
        return error_set(error, IMUX_INVALID_ARGUMENT, "its graph cannot be read");
    for (size_t i = 0; i < graph->n_initializers; i++)
        TRY(search_tensor(search, graph->initializers[i], error));
    for (size_t i = 0; i < graph->n_sparse_initializers; i++)
        TRY(search_sparse(search, graph->sparse_initializers[i], error));
    return search_nodes(search, graph->nodes, graph->n_nodes, nesting, error);
}

static imux_status search_file(const struct search *search, const struct mapped_file *file, imux_error *error)
{
    Onnx__Model *model = onnx__model__unpack(NULL, file->size, file->bytes);
    imux_status status = search_graph(search, model ? model->graph : NULL, 0, error);
    for (size_t i = 0; status == IMUX_OK && model && i < model->n_functions; i++)
        status = search_nodes(search, model->functions[i]->nodes, model->functions[i]->n_nodes, 0, error);
    onnx__model__free_unpacked(model, NULL);
    return status;
}

/* Parsing copies all the weights that are in the file, and most large files name no others. */
static bool mentions_location(const char *path)
{
    char chunk[64 * KIB];
    size_t length = strlen(LOCATION_KEY);
    bool is_found = false;
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0)
        return false;
    off_t offset = 0;
    for (ssize_t count; !is_found && (count = pread(file, chunk, sizeof chunk, offset)) >= (ssize_t)length;) {
        is_found = memmem(chunk, (size_t)count, LOCATION_KEY, length);
        offset += count - (ssize_t)length + 1;
    }
    close(file);
    return is_found;
}

imux_status onnx_files_visit_weights(const char *source, onnx_file_visitor *visit, void *context,
                                     imux_error *error)
{
    if (!mentions_location(source))
        return IMUX_OK;
    struct mapped_file file = file_read(source);
    imux_status status = search_file(&(struct search){source, visit, context}, &file, error);
    file_unmap(&file);
    return status;
}

imux_status onnx_files_visit_libraries(const char *list, const char *source, onnx_file_visitor *visit,
                                       void *context, imux_error *error)
{
    for (int index = 0; list && *(list += strspn(list, ":")); index++) {
        char given[PATH_MAX], path[PATH_MAX], name[PATH_MAX];
        int length = (int)strcspn(list, ":");
        snprintf(given, sizeof given, "%.*s", length, list);
        snprintf(name, sizeof name, "@operators/%d/%s", index, basename(given));
        TRY(onnx_files_resolve(path, source, given, error));
        TRY(visit(context, path, name, error));
        list += length;
    }
    return IMUX_OK;
}
