#include "broker/backends/onnx/graph_file.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "shared/util/error.h"

static bool is_unchanged(int file, const struct stat *before)
{
    struct stat now;
    return fstat(file, &now) == 0 && now.st_dev == before->st_dev && now.st_ino == before->st_ino &&
           now.st_size == before->st_size && memcmp(&now.st_mtim, &before->st_mtim, sizeof now.st_mtim) == 0;
}

struct onnx_graph *onnx_graph_file_read(const char *path, const struct stat *loaded, struct refusal *refusal)
{
    size_t size = (size_t)loaded->st_size;
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    void *bytes = file >= 0 && is_unchanged(file, loaded) ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0)
                                                          : MAP_FAILED;
    struct onnx_graph *graph = bytes != MAP_FAILED ? onnx_graph_parse(bytes, size, refusal) : NULL;
    if (bytes == MAP_FAILED || !is_unchanged(file, loaded)) {
        onnx_graph_free(graph);
        graph = NULL;
        error_write(&refusal->reason, IMUX_UNSUPPORTED,
                    "its file changed, or could not be read again, as it was loaded");
        refusal->remedy = REMEDY_RELOAD;
    }
    if (bytes != MAP_FAILED)
        munmap(bytes, size);
    if (file >= 0)
        close(file);
    return graph;
}
