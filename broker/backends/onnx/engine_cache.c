#include "broker/backends/onnx/engine_cache.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "shared/util/ort_loader.h"
#include "shared/util/text.h"

#define WAY_ROUND "set XDG_CACHE_HOME, or the option tensorrt/trt_engine_cache_path"

static imux_status find_cache_home(char folder[PATH_MAX], imux_error *error)
{
    const char *cache = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    if (cache && cache[0] == '/')
        snprintf(folder, PATH_MAX, "%s", cache);
    else if (home && home[0] == '/')
        snprintf(folder, PATH_MAX, "%s/.cache", home);
    else
        return error_set(error, IMUX_NOT_FOUND, "there is no HOME to cache engines in; " WAY_ROUND);
    return IMUX_OK;
}

/* Makes each folder whose name a slash ends. */
static imux_status make_folders(char *path, imux_error *error)
{
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        if (mkdir(path, 0700) != 0 && errno != EEXIST)
            return error_from_errno(error, "cannot make '%s' to cache engines in (" WAY_ROUND ")", path);
    }
    return IMUX_OK;
}

/* The runtime tells engines apart by the graph's names alone, and would reuse one that has older weights. */
imux_status onnx_engine_cache_make(const char *model_path, char folder[PATH_MAX], imux_error *error)
{
    struct stat file;
    if (stat(model_path, &file) != 0)
        return error_from_errno(error, "cannot read '%s'", model_path);
    TRY(find_cache_home(folder, error));
    text_append(folder, PATH_MAX, "/infermux/tensorrt/%s/%.100s-%jd-%jd.%09ld/", ort_version,
                basename(model_path), (intmax_t)file.st_size, (intmax_t)file.st_mtim.tv_sec,
                file.st_mtim.tv_nsec);
    return make_folders(folder, error);
}
