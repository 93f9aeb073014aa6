#include "shared/util/plugin_loader.h"

#include <dlfcn.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "shared/util/error.h"
#include "shared/util/files.h"
#include "shared/util/text.h"
#include "shared/util/util.h"

/* The members up to `unload`. Those after it are optional. */
#define LEAST_TABLE_SIZE offsetof(imux_backend, thread_count)

/* A plugin's table is as long as the header that it was built with. What it lacks is NULL in the copy. */
static imux_status copy_table(void *library, imux_backend *backend, imux_error *error)
{
    const imux_backend *(*entry)(void) = (const imux_backend *(*)(void))dlsym(library, "imux_backend_entry");
    const imux_backend *given = entry ? entry() : NULL;
    if (!given)
        return error_set(error, IMUX_INVALID_ARGUMENT, "it gives no table through imux_backend_entry");
    if (given->struct_size < LEAST_TABLE_SIZE || given->struct_size % sizeof(void *) != 0)
        return error_set(error, IMUX_UNSUPPORTED,
                         "its table's struct_size is %zu, expected sizeof(imux_backend)", given->struct_size);
    *backend = (imux_backend){.struct_size = 0};
    memcpy(backend, given, MIN(given->struct_size, sizeof *backend));
    if (!backend->name || !backend->load || !backend->describe || !backend->run || !backend->unload)
        return error_set(error, IMUX_INVALID_ARGUMENT, "its table lacks name, load, describe, run or unload");
    if (!backend->create_instance != !backend->destroy_instance)
        return error_set(error, IMUX_INVALID_ARGUMENT, "create_instance and destroy_instance go together");
    if (backend->interrupt && !backend->create_instance)
        return error_set(error, IMUX_INVALID_ARGUMENT,
                         "interrupt needs create_instance, or it could not tell which run to end");
    if (!backend->list_weights != !backend->update_weights)
        return error_set(error, IMUX_INVALID_ARGUMENT, "list_weights and update_weights go together");

    return IMUX_OK;
}

/* dlopen takes a name that it knows for the file that it first saw there, so the name spells out the inode.
 */
void *plugin_open_current(const char *path, int flags)
{
    char spelling[PATH_MAX] = "";
    struct stat file;
    void *known = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
    if (known)
        dlclose(known);
    for (uint64_t bits = known && path[0] == '/' && stat(path, &file) == 0 ? file.st_ino : 0; bits;
         bits >>= 1)
        text_append(spelling, sizeof spelling, bits & 1 ? "/." : "/");
    text_append(spelling, sizeof spelling, "%s", path);
    return dlopen(spelling, flags);
}

imux_status plugin_open(const char *path, void **library, imux_backend *backend, imux_error *error)
{
    /* Its code stays mapped, for the threads and exit handlers that its libraries may leave behind. */
    void *opened = plugin_open_current(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (!opened) {
        error_write(error, IMUX_INVALID_ARGUMENT, "cannot load the plugin: %s", dlerror());
        dlerror(); /* This frees the message. */
        return IMUX_INVALID_ARGUMENT;
    }
    imux_status status = copy_table(opened, backend, error);
    if (status != IMUX_OK) {
        error_add_context(error, "plugin '%s'", path);
        dlclose(opened);
        return status;
    }
    *library = opened;
    return IMUX_OK;
}

bool plugin_can_load_copy(const char *copy)
{
    static const char *const signs[] = {"$ORIGIN", "${ORIGIN}", "dladdr"};
    struct statvfs disk;
    struct mapped_file code = file_map(copy);
    bool can_load = code.bytes && statvfs(copy, &disk) == 0 && !(disk.f_flag & ST_NOEXEC);
    for (size_t i = 0; can_load && i < COUNT_OF(signs); i++)
        can_load = !memmem(code.bytes, code.size, signs[i], strlen(signs[i]));
    file_unmap(&code);
    return can_load;
}

void plugin_close(void *library)
{
    if (library)
        dlclose(library);
}
