/* Gives the pages that have been free for a few seconds back to the kernel: the heap's, and every host
 * arena's. */
#pragma once

#include "broker/engine/engine.h"

/* With the steps of a page_map, a free block goes after two to three seconds. */
#define SWEEP_PERIOD SECOND

/* Call it without the engine's lock, from any thread. */
void sweeper_run(struct engine *engine, struct sweep *sweep);
