/*
 * Runs a batch outside the lock, and writes its completions. The status page shows the run to the supervisor,
 * and what has crashed a broker before is refused or isolated.
 */
#pragma once

#include "broker/core/request.h"

/* Sets the batch's `run_time` and `was_split`, and returns the time at its end. */
int64_t execution_run_batch(struct fatal_latch *latch, struct thread_status *thread, struct batch *batch);
