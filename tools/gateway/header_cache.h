/*
 * Requests that were parsed lately. With binary tensors and no id, a caller's JSON is the same each time, and
 * parsing it would be a quarter of the gateway's work. Only the loop's thread uses them.
 */
#pragma once

#include "tools/gateway/protocol/request.h"

/* As request_parse. */
imux_status header_cache_parse(struct span json, struct request *request, imux_error *error);
