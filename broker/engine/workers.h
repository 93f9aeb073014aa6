/*
 * The threads that run jobs. A worker drains the rings, runs a batch outside the lock and retires it. One
 * idle worker watches the rings; the others sleep on a semaphore.
 */
#pragma once

#include "broker/engine/engine.h"

/* Starts more, until there are `count`. */
imux_status workers_start(struct engine *engine, uint32_t count, imux_error *error);

/* Waits for the jobs that are running. */
void workers_stop(struct engine *engine);

/*
 * For the thread that has just admitted a record, with the lock held. If no worker is at hand, it runs the
 * jobs that are known to take less time than waking one.
 */
void workers_stand_in(struct engine *engine);
