/* The run that each instance makes before its model serves, on zeros of the shapes in the config. */
#pragma once

#include "broker/executor/synthetic_request.h"

struct warm_up {
    struct loaded_model *model;
    struct synthetic_request request;
    size_t zeros; /* the size of the largest, since all read the same memory */
};

/* Checks the config's shapes against the signature, before anything is allocated. The caller destroys
 * `request`. */
imux_status warm_up_plan(struct warm_up *warm_up, struct loaded_model *model, imux_error *error);

/* Resolves its borrowed tensors. */
imux_status warm_up_borrow(struct warm_up *warm_up, imux_error *error);

imux_status warm_up_run(struct warm_up *warm_up, imux_error *error);
