/* Moves one member's part of a batch's tensor. The batch's may be longer in any dimension. */
#pragma once

#include "broker/executor/staging.h"

/* `row` is where the part starts along `axis`. */
imux_status tensor_rows_put(struct staging *staging, const imux_tensor *whole, const imux_tensor *part,
                            int axis, int64_t row, imux_error *error);
imux_status tensor_rows_get(struct staging *staging, const imux_tensor *whole, const imux_tensor *part,
                            int axis, int64_t row, imux_error *error);
