/* Metrics and statistics. The broker gives its own only to its own user, and only jobs may ask for them. */
#pragma once

#include <jansson.h>

#include "tools/gateway/exchange.h"

/* In the loop's thread. */
void stats_write_own_metrics(struct answer *answer);

/* It succeeds without them too, since the gateway's own matter most when the broker's cannot be had. */
imux_status stats_add_brokers_metrics(struct bytes *out, imux_error *error);

bool stats_are_offered(void);

/* In the form of Triton's `statistics` extension. Pass `*statistics` to json_decref. */
imux_status stats_fetch_statistics(const struct route *route, json_t **statistics, imux_error *error);
