/* Works out from two runs which dimensions of a model's outputs have the lengths of its padded inputs. */
#pragma once

#include "broker/executor/synthetic_request.h"

/* Fills in the twins and the trim rules. The trials differ in the lengths of their padded dimensions. */
imux_status probe_trimming(struct batching *batching, const struct trial *brief, const struct trial *lengthy,
                           imux_error *error);
