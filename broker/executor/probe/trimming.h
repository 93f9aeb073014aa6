/* Works out from two runs which dimensions of a model's outputs have the lengths of its padded inputs. */
#pragma once

#include "broker/executor/synthetic_request.h"

/* Fills in `same_length_as` and what the outputs follow. The requests differ in the lengths of their padded
 * dimensions. */
imux_status probe_trimming(struct batch_layout *layout, const struct synthetic_request *brief,
                           const struct synthetic_request *lengthy, imux_error *error);
