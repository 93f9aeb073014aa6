/* Saves and prints what infermuxctl infer has received. */
#pragma once

#include "client/infermux.h"
#include "tools/ctl/invocation.h"

/* `files` has a path for each output that --output gave one, and otherwise NULL. */
imux_status infer_results_show(const struct invocation *invocation, const imux_result *result,
                               const char *const *files, imux_error *error);
