/* Room in the arena for a request's inputs: for all of them or none, so that requests cannot deadlock. */
#pragma once

#include "tools/gateway/inference.h"

/* Succeeds only if it need not wait. */
bool input_alloc_try(struct inference *inference);

/* Waits for room if need be, and then calls `next_stage`. */
void input_alloc_start(struct inference *inference, inference_stage *next_stage);

/* Accepts one whose inputs have no memory. */
void input_alloc_release(struct inference *inference);

bool input_alloc_has_waiters(void);

/* Lets waiters in, if room has been given back. */
void input_alloc_advance(void);

void input_alloc_tick(int64_t now);
