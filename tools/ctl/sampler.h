/* Asks the broker for one activity report after another, and turns them into samples. */
#pragma once

#include "tools/ctl/invocation.h"

/* Starts zeroed, but for `invocation`. */
struct sampler {
    const struct invocation *invocation;
    json_t *last;      /* report */
    json_t *processes; /* the names of its clients' processes, by client id */
};

/* The first sample, and the first from a restarted broker, cover its whole run. Pass it to json_decref. */
imux_status sampler_next(struct sampler *sampler, json_t **sample, imux_error *error);

void sampler_destroy(struct sampler *sampler);
