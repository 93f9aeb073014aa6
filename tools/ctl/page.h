/* What the status page says, which can be read while the broker hangs or restarts. */
#pragma once

#include "shared/abi/public_types.h"
#include "tools/common/table.h"

/* `activities` has the longest first, and `crashes` the latest. Pass `*copy` to json_decref. */
imux_status page_read(const char *socket, json_t **copy, imux_error *error);

/* Such as "running 'm' for 12.5 s". */
cell_format page_format_activity;

/* One line. */
struct cell page_summarize(json_t *page);

/* Whether a broker, or its supervisor, holds the socket. */
bool page_has_owner(const char *socket);
