/* Runs a batch in the supervisor's sight, and refuses or isolates what has crashed a broker before. */
#pragma once

#include "broker/engine/engine.h"

/* Called without the lock. Concludes every member, and returns the time at the end. */
int64_t running_carry_out(struct engine *engine, struct activity *activity, const struct batch *batch);

/* Says who would be to blame, before activity_begin. */
void running_note_requests(struct activity *activity, const struct client *first, size_t count,
                           uint64_t fingerprint);
