/* What an admin asks for: a report, something to do at once, or a change of models. See docs/admin.md. */
#pragma once

#include "broker/admin/admin.h"
#include "broker/models/changes.h"

/*
 * With the lock held. `text` is a report's name or a JSON object. A change of models is only queued: then the
 * answer `is_deferred`, and the loader sends `reply`.
 */
imux_status commands_run(const struct admin *admin, const char *text, const struct change_reply *reply,
                         struct answer *answer, imux_error *error);
