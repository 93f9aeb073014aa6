/* The documents that describe the server and its models. Each is a new reference, or NULL. */
#pragma once

#include <jansson.h>

#include "client/infermux.h"

struct model {
    const char *name;
    imux_model_info info;
    imux_signature *signature;
};

json_t *metadata_of_server(bool has_statistics);
json_t *metadata_of_model(const struct model *model);

/* As much of Triton's model configuration as its clients read. */
json_t *metadata_config(const struct model *model);

/* An entry of the repository's index. It needs no signature. */
json_t *metadata_index_entry(const struct model *model);
