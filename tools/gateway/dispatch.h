/* Requests on their way through the broker. They are unordered, so none waits for another's result. */
#pragma once

#include "tools/gateway/inference.h"

/* Waits for the window if need be, submits, and calls `next_stage` once it has succeeded. */
void dispatch_start(struct inference *inference, inference_stage *next_stage);

/* Cancels it, if it is in flight. It must be in no queue. */
void dispatch_withdraw(struct inference *inference);

/* Accepts one that has no result. */
void dispatch_release_result(struct inference *inference);

/* Takes the results that are ready. */
void dispatch_collect(void);

/* Submits waiters, if room has been given back. */
void dispatch_advance(void);

/* Timeouts, retries, and the watch for a broker that has fallen silent. */
void dispatch_tick(int64_t now);

/* Stops waiting for the results of cancelled requests. */
void dispatch_close(void);

size_t dispatch_in_flight(void);

/* How often a request has been submitted again, after it failed for lack of memory. */
uint64_t dispatch_reruns(void);

/* Whether requests wait for others' outputs to be released. */
bool dispatch_lacks_output_room(void);
