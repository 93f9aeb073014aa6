#include "broker/backends/aoti/package.h"

#include <dlfcn.h>
#include <fnmatch.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>
#include <zip.h>

#include "shared/util/error.h"
#include "shared/util/files.h"
#include "shared/util/plugin_loader.h"
#include "shared/util/util.h"

#define MODEL_FILE(suffix) "*/data/aotinductor/*/*.wrapper" suffix
#define WAY_ROUND "export the module with infermux.export"

/* NULL if there is none. */
static zip_file_t *open_entry(zip_t *archive, const char *pattern)
{
    for (zip_int64_t i = 0; i < zip_get_num_entries(archive, 0); i++) {
        const char *name = zip_get_name(archive, (zip_uint64_t)i, 0);
        if (name && fnmatch(pattern, name, 0) == 0)
            return zip_fopen_index(archive, (zip_uint64_t)i, 0);
    }
    return NULL;
}

static size_t read_entry(void *buffer, size_t capacity, void *entry)
{
    return (size_t)zip_fread(entry, buffer, capacity);
}

/* NULL if it is absent or malformed. */
static json_t *read_json(zip_t *archive, const char *pattern)
{
    zip_file_t *entry = open_entry(archive, pattern);
    if (!entry)
        return NULL;
    json_t *json = json_load_callback(read_entry, entry, 0, NULL);
    zip_fclose(entry);
    return json;
}

static imux_status read_description(struct aoti_package *package, zip_t *archive, imux_error *error)
{
    json_t *metadata = read_json(archive, MODEL_FILE("_metadata.json"));
    const char *text = json_string_value(json_object_get(metadata, "infermux"));
    package->description = text ? json_loads(text, 0, NULL) : NULL;
    json_decref(metadata);
    if (!package->description)
        return error_set(error, IMUX_UNSUPPORTED,
                         "the package holds no compiled model with names, types and shapes; " WAY_ROUND);
    return IMUX_OK;
}

/* Operators outside libtorch's C interface go through a "proxy executor", which only C++ can create. */
static imux_status refuse_foreign_operators(zip_t *archive, imux_error *error)
{
    json_t *calls = read_json(archive, MODEL_FILE(".json"));
    const char *operator_name;
    imux_status status = IMUX_OK;
    if (json_unpack(calls, "{s[{s{ss}}]}", "nodes", "node", "target", &operator_name) == 0)
        status = error_set(error, IMUX_UNSUPPORTED,
                           "the model calls %.200s, which libtorch does not offer to C; write it with other "
                           "operators, or export to ONNX",
                           operator_name);
    json_decref(calls);
    return status;
}

static imux_status copy_entry(zip_file_t *entry, int file, imux_error *error)
{
    char buffer[64 * KIB];
    zip_int64_t size;
    while ((size = zip_fread(entry, buffer, sizeof buffer)) > 0)
        if (!write_fully(file, buffer, (size_t)size))
            return error_from_errno(error, "cannot extract the model");
    if (size < 0)
        return error_set(error, IMUX_INVALID_ARGUMENT, "the package is damaged: %s",
                         zip_file_strerror(entry));
    return IMUX_OK;
}

static imux_status extract_code(struct aoti_package *package, zip_t *archive, imux_error *error)
{
    if ((package->code = memfd_create("pytorch-model", MFD_CLOEXEC)) < 0)
        return error_from_errno(error, "cannot extract the model");
    zip_file_t *entry = open_entry(archive, MODEL_FILE(".so"));
    if (!entry)
        return error_set(error, IMUX_INVALID_ARGUMENT, "the package holds no shared object; " WAY_ROUND);
    imux_status status = copy_entry(entry, package->code, error);
    zip_fclose(entry);
    return status;
}

static imux_status read_archive(struct aoti_package *package, zip_t *archive, imux_error *error)
{
    TRY(read_description(package, archive, error));
    TRY(refuse_foreign_operators(archive, error));
    return extract_code(package, archive, error);
}

imux_status aoti_package_open(struct aoti_package *package, const char *path, imux_error *error)
{
    *package = (struct aoti_package){.code = -1};
    int code;
    zip_t *archive = zip_open(path, ZIP_RDONLY, &code);
    if (!archive) {
        zip_error_t reason;
        zip_error_init_with_code(&reason, code);
        error_write(error, IMUX_INVALID_ARGUMENT, "cannot open the package: %s", zip_error_strerror(&reason));
        zip_error_fini(&reason);
        return IMUX_INVALID_ARGUMENT;
    }
    imux_status status = read_archive(package, archive, error);
    zip_discard(archive);
    return status;
}

void aoti_package_close(struct aoti_package *package)
{
    json_decref(package->description);
    plugin_close(package->library);
    if (package->code >= 0)
        close(package->code);
}

imux_status aoti_package_link(struct aoti_package *package, void **library, imux_error *error)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", package->code);
    if (!(*library = package->library = plugin_open_current(path, RTLD_NOW | RTLD_LOCAL)))
        return error_set(error, IMUX_UNSUPPORTED, "cannot load the compiled model: %s", dlerror());
    return IMUX_OK;
}
