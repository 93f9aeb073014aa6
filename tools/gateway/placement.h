/* Room in the arena for a request's inputs: for all of them or none, so that requests cannot deadlock. */
#pragma once

#include "tools/gateway/inference.h"

imux_status placement_try(struct inference *inference, imux_error *error);

/* Waits for room if need be, and then calls inference_fill. */
void placement_start(struct inference *inference);

/* Accepts one that has no place. */
void placement_release(struct inference *inference);

bool placement_has_waiters(void);

/* Lets waiters in, if room has been given back. */
void placement_advance(void);

void placement_tick(int64_t now);
