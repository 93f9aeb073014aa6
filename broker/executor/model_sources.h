/* The user's files that make up a model, and a stamp that tells whether they have changed. */
#pragma once

#include <jansson.h>

#include "broker/cache/cache.h"
#include "broker/config/config.h"

struct model_sources {
    json_t *paths; /* by their names in a copy */
    struct cache_key stamp;
    size_t size;
    bool are_settled; /* any further write would change the stamp */
};

/* The file that is loaded first, and its name in a copy. */
const char *model_sources_main(const struct model_config *config);
const char *model_sources_main_name(const struct model_config *config);

/* The option custom_operators, or NULL. */
const char *model_sources_libraries(const struct model_config *config);

/* Adds them to `paths`, and stamps them. After a failure, `size` is that of the files found so far. */
imux_status model_sources_list(struct model_sources *sources, const struct model_config *config,
                               imux_error *error);

/* Sets the other fields from `paths`. False unless all are regular files. */
bool model_sources_stamp(struct model_sources *sources);
