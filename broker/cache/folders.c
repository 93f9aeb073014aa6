#include "broker/cache/folders.h"

#include <errno.h>
#include <fts.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "shared/util/error.h"

enum { OPEN_FOLDERS = 8 };

imux_status folders_join(char path[PATH_MAX], const char *folder, const char *name, imux_error *error)
{
    if (snprintf(path, PATH_MAX, "%s/%s", folder, name) >= PATH_MAX)
        return error_set(error, IMUX_INVALID_ARGUMENT, "a path is longer than %d bytes", PATH_MAX - 1);
    return IMUX_OK;
}

imux_status folders_make(char *path, imux_error *error)
{
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        if (mkdir(path, 0700) != 0 && errno != EEXIST)
            return error_from_errno(error, "cannot make '%s'", path);
    }
    return IMUX_OK;
}

/* Plugins are loaded from it, so whoever could write there could run code as this user. */
static imux_status check_private(const char *folder, imux_error *error)
{
    struct stat status;
    if (stat(folder, &status) != 0)
        return error_from_errno(error, "cannot read '%s'", folder);
    if (status.st_uid != geteuid() || status.st_mode & (S_IWGRP | S_IWOTH))
        return error_set(error, IMUX_PERMISSION_DENIED, "another user can write to '%s'", folder);
    return IMUX_OK;
}

imux_status folders_open_cache(const char *name, char folder[PATH_MAX], imux_error *error)
{
    char own[PATH_MAX];
    const char *cache = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    if (cache && cache[0] == '/')
        TRY(folders_join(own, cache, "infermux", error));
    else if (home && home[0] == '/')
        TRY(folders_join(own, home, ".cache/infermux", error));
    else
        return error_set(error, IMUX_NOT_FOUND, "neither XDG_CACHE_HOME nor HOME is set");
    TRY(folders_join(folder, own, name, error));
    if (access(folder, F_OK) != 0) {
        TRY(folders_make(folder, error));
        if (mkdir(folder, 0700) != 0 && errno != EEXIST)
            return error_from_errno(error, "cannot make '%s'", folder);
    }
    TRY(check_private(own, error));
    return check_private(folder, error);
}

static int compare_names(const FTSENT **a, const FTSENT **b)
{
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

static imux_status walk(FTS *tree, const char *folder, file_visitor *visit, void *context, imux_error *error)
{
    const FTSENT *found;
    while (errno = 0, found = fts_read(tree)) {
        if ((errno = found->fts_errno) != 0)
            break;
        if (found->fts_level > 0 && found->fts_info != FTS_D && found->fts_info != FTS_DP)
            TRY(visit(context, found->fts_path, found->fts_path + strlen(folder) + 1, found->fts_statp,
                      error));
    }
    return errno ? error_from_errno(error, "cannot list '%s'", folder) : IMUX_OK;
}

imux_status folders_walk(const char *folder, file_visitor *visit, void *context, imux_error *error)
{
    FTS *tree = fts_open((char *[]){(char *)folder, NULL}, FTS_PHYSICAL | FTS_NOCHDIR, compare_names);
    if (!tree)
        return error_from_errno(error, "cannot list '%s'", folder);
    imux_status status = walk(tree, folder, visit, context, error);
    fts_close(tree);
    return status;
}

static int remove_one(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    remove(path);
    return 0;
}

void folders_remove(const char *folder)
{
    nftw(folder, remove_one, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
}
