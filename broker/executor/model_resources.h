/* What a model declares to its resource manager, and under which owners and keys. */
#pragma once

#include "broker/executor/loaded_model.h"

/* Instance i is owner OWNER_INSTANCES + i. */
enum { OWNER_MODEL = 1, OWNER_WARM_UP, OWNER_INSTANCES };

/* The back end's declaration i is KEY_DECLARED + i. The warm-up's keys are the indexes of its inputs. */
enum {
    KEY_ZEROS,
    KEY_STAGING,
    KEY_STREAM,
    KEY_EVENT,
    KEY_BOUNCE,
    KEY_BOUNCE_EVENTS,
    KEY_LOADED_MODEL = KEY_BOUNCE_EVENTS + 2,
    KEY_BACKEND_STREAM,
    KEY_DECLARED
};

struct backend_memory {
    imux_memory_declaration declarations[IMUX_MAX_DECLARATIONS];
    size_t count;
};

/* Prepares the model's manager, and resolves each instance's borrows. `zeros` is the warm-up's size. */
imux_status model_resources_prepare(struct loaded_model *model, const struct backend_memory *memory,
                                    size_t zeros, imux_error *error);

/* Gives an instance its staging area, stream and event, and finds what its back end is to be given. */
imux_status model_resources_assign(const struct loaded_model *model, const struct backend_memory *memory,
                                   uint32_t index, struct instance *instance, void **pointers,
                                   imux_error *error);
