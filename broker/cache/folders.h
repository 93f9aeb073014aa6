/* The user's cache folder, and trees of files in it. */
#pragma once

#include <limits.h>
#include <sys/stat.h>

#include "shared/abi/public_types.h"

/* Gives $XDG_CACHE_HOME/infermux/NAME, which it makes if need be, and which only this user can write. */
imux_status folders_open_cache(const char *name, char folder[PATH_MAX], imux_error *error);

/* Makes each folder whose name a slash ends. */
imux_status folders_make(char *path, imux_error *error);

imux_status folders_join(char path[PATH_MAX], const char *folder, const char *name, imux_error *error);

/* `name` is the end of `path`, from within the walked folder. */
typedef imux_status file_visitor(void *context, const char *path, const char *name, const struct stat *status,
                                 imux_error *error);

/* Visits everything but the folders, in the order of the names. */
imux_status folders_walk(const char *folder, file_visitor *visit, void *context, imux_error *error);

/* With all that it holds, as far as that can be removed. */
void folders_remove(const char *folder);
