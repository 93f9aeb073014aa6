/* Runs several requests as one: gathers and pads their rows, then trims and scatters the outputs. */
#pragma once

#include "broker/executor/instance.h"

/*
 * Hears of each member once, and again if a fatal error spoils it afterwards. Copies to its outputs may be
 * under way until the batch returns. Without a `failure`, the instance's `outputs` and `response` are that
 * member's, as after instance_run, until the next call.
 */
typedef void batch_listener(struct work *work, struct instance *instance, imux_error *failure);

/*
 * The members can be merged. If they fail together, they run again one by one, so that only those fail that
 * would fail alone. It then returns true, with the reason in `why`. An aborted member does not run again.
 */
bool batch_run(struct instance *instance, struct work *const *members, size_t count, batch_listener *listener,
               imux_error *why);

/* Runs them together and no more. After a failure, the listener has heard of none. */
imux_status batch_run_merged(struct instance *instance, struct work *const *members, size_t count,
                             batch_listener *listener, imux_error *error);
