/* Runs a batch in the supervisor's sight, and refuses or isolates what has crashed a broker before. */
#pragma once

#include "broker/engine/engine.h"

/* Called without the lock. Concludes every member, and returns the time at the end. */
int64_t execute_batch(struct engine *engine, struct thread_status *thread, const struct batch *batch);

/* Says who would be to blame, before thread_status_begin. */
void running_note_requests(struct thread_status *thread, const struct client *first, size_t count,
                           uint64_t fingerprint);
