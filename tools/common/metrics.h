/* The broker's counters in Prometheus's text format; docs/metrics.md lists them. */
#pragma once

#include <jansson.h>

#include "shared/abi/public_types.h"

#define METRICS_CONTENT_TYPE "text/plain; version=0.0.4; charset=utf-8"

/* Fails if the broker does not answer. Any thread may call it. Pass `*text` to free. */
imux_status metrics_fetch(const char *socket, int timeout_ms, char **text, imux_error *error);

/* Takes the broker's `counters` report. */
void metrics_write(FILE *out, json_t *counters);
