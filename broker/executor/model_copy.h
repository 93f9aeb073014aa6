/*
 * A version's own copy of its model's files, in the cache, so that nothing which the user does to those
 * changes it. Without a cache that can be written there is no copy, and the version is loaded from the user's
 * files.
 */
#pragma once

#include "broker/cache/cache.h"
#include "broker/config/config.h"

struct model_copy {
    struct cache_entry entry;
    char *path;                /* of the model's file, or the plugin, in the entry. NULL without a copy. */
    struct cache_key identity; /* the entry's key, or else a digest of the files' statuses */
    size_t size;               /* of the files */
};

/* `earlier` is the key of a copy to open if it is still there, or NULL. What fails is left for the load to
 * report. */
void model_copy_open(struct model_copy *copy, const struct model_config *config, const char *earlier);

/* Whether it holds the file at the config's `path`. A plugin opens that for itself, unless it is the plugin.
 */
bool model_copy_has_content(const struct model_copy *copy, const struct model_config *config);

/* Accepts a zeroed struct. */
void model_copy_close(struct model_copy *copy);

/* Where an error names the copy, this makes it name the user's file. */
void model_copy_name_source(const struct model_copy *copy, const struct model_config *config,
                            imux_error *error);
