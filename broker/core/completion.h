/* Writes a request's outcome into its slot of the client's arena. The client reads it once it is delivered.
 */
#pragma once

#include "broker/core/request.h"

/* Passes the instance's outputs to the client. */
void completion_write_success(struct request *request, const struct instance *instance);

void completion_write_failure(struct request *request, const imux_error *error);

/* Writes the failure of a request that was aborted for this reason. */
void completion_write_abort(struct request *request, imux_status reason);
