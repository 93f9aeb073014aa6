/* A request that the broker makes up itself, for the warm-up and the probe. Its outputs are on the heap. */
#pragma once

#include "broker/executor/loaded_model.h"

struct synthetic_request {
    struct work work;
    const struct loaded_model *model;
    imux_tensor *inputs;                   /* their data is the caller's to fill, and to free */
    imux_tensor outputs[IMUX_MAX_TENSORS]; /* of the last run that succeeded */
    uint32_t wanted[IMUX_MAX_TENSORS];
    imux_error failure;
};

/* It starts with no inputs, and wants all outputs. */
/* Call synthetic_request_destroy whatever it returns. */
imux_status synthetic_request_init(struct synthetic_request *request, const struct loaded_model *model,
                                   imux_error *error);

/* Accepts a zeroed struct. */
void synthetic_request_destroy(struct synthetic_request *request);

/* Runs one request alone, or two as a batch. `second` may be NULL. */
imux_status synthetic_request_run(struct instance *instance, struct synthetic_request *first,
                                  struct synthetic_request *second, imux_error *error);

void synthetic_request_free_outputs(struct synthetic_request *request);
