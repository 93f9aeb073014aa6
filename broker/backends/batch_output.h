/* For back ends that learn an output's type and shape before they have its memory. */
#pragma once

#include "shared/abi/infermux_backend.h"

/* Sets the `data` of a tensor that has been measured. */
static inline imux_status batch_output_allocate(const imux_batch *batch, uint32_t index, imux_tensor *output,
                                                imux_error *error)
{
    if (output->dtype == IMUX_STRING)
        return batch->allocate_strings(batch, index, output->rank, output->shape, output->size, &output->data,
                                       error);
    return batch->allocate_output(batch, index, output->rank, output->shape, &output->data, error);
}
