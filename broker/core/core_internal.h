/* What the files of the core share. */
#pragma once

#include "broker/core/core.h"

void core_queue_wakeup(struct core *core, struct client *client, enum wakeup_kind kind);
void core_destroy_if_unused(struct core *core, struct client *client);
