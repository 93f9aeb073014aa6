/* What the files of the core share. */
#pragma once

#include "broker/core/core.h"

/* Has the client woken, or bidden farewell, once the lock is released. */
void core_request_notice(struct core *core, struct client *client, enum notice_kind kind);

void core_retire_if_unused(struct core *core, struct client *client);
