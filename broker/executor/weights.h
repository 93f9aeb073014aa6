/*
 * The weights that updates have given a model. They are kept in a file beside the socket, so that a restart
 * does not go back to the model's own. One task at a time calls these.
 */
#pragma once

#include <limits.h>

#include "broker/executor/loaded_model.h"
#include "shared/protocol/weights_file.h"

/* Where weights are saved. Another broker may have the path while the lock file there is not ours. */
struct weights_place {
    const char *socket;
    bool (*is_ours)(const void *context);
    const void *context;
};

struct weights {
    const struct loaded_model *model;
    const struct weights_place *place;
    const imux_tensor_spec *specs; /* NULL if the model takes any */
    size_t spec_count;
    uint64_t model_hash;
    uint64_t foreign_version; /* of saved weights that are for another model file, until they are set aside */
    _Atomic uint64_t version; /* changes only while the model is idle */
    /* Each updated weight once, the latest last. `draft` is the same with the update under way. */
    struct weights_file saved, draft;
    bool is_file_stale; /* the latest update could not replace it */
    char path[PATH_MAX], draft_path[PATH_MAX];
};

/*
 * Sets the model's `weights` if its back end has any, and restores the saved ones. `previous` are those of
 * the version that it replaces, or NULL.
 */
imux_status weights_open(struct loaded_model *model, const struct weights_place *place,
                         struct weights *previous, imux_error *error);

/* Renames saved weights that are for another model file. Call it only once this one is sure to be served. */
imux_status weights_set_aside(struct weights *weights, imux_error *error);

/* Accepts NULL. */
void weights_close(struct weights *weights);

/* Checks an update and writes its draft, while the model serves. Call weights_drop_draft in any case. */
imux_status weights_draft(struct weights *weights, const struct weights_file *update, imux_error *error);

/* Puts that update in use, while the model is idle. */
imux_status weights_commit(struct weights *weights, const struct weights_file *update, imux_error *error);

void weights_drop_draft(struct weights *weights);

/* Writes the saved weights anew if their file has been removed or is stale. */
imux_status weights_save_again(struct weights *weights, imux_error *error);

static inline uint64_t weights_version(const struct loaded_model *model)
{
    return model->weights ? model->weights->version : 0;
}
