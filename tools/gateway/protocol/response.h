/* The JSON that answers an inference request. The outputs that are binary follow it, in their order. */
#pragma once

#include "client/infermux.h"
#include "tools/gateway/protocol/request.h"

imux_status response_write(struct bytes *out, const char *model, const struct request *request,
                           const imux_result *result, imux_error *error);
