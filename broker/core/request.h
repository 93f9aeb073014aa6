/* What happens to a request between its record and its completion. */
#pragma once

#include "broker/core/client.h"
#include "broker/executor/batch_run.h"

/* Reads the model, inputs, outputs and links that follow `submit`. The caller checks `reader` for damage. */
imux_status request_bind(struct request *request, const struct scheduler *scheduler,
                         const struct wire_submit *submit, struct wire_reader *reader, imux_error *error);

/* Writes the completion of a request that has run, outside the lock. */
batch_listener request_conclude;

void request_write_failure(struct request *request, const imux_error *error);

/* Writes the failure of a request that was ended for this reason. */
void request_write_abort(struct request *request, imux_status reason);
