/* What happened between two of the broker's activity reports; docs/admin.md lists the fields. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* ORDER_LIMIT is by rate too, but those that a limit holds back come first: a starved client has no rate. */
enum order { ORDER_LIMIT, ORDER_RATE, ORDER_P99, ORDER_QUEUE, ORDER_MEMORY, ORDER_NAME, ORDER_END };

/* Ends with NULL. */
extern const char *const order_names[];

/* Whether both reports come from one run of one broker, whose counters can be subtracted. */
bool sample_is_continuous(json_t *before, json_t *after);

/* With no `before` it covers the broker's whole run. Pass the result to json_decref. */
json_t *sample_take(json_t *before, json_t *after);

/* Sorts the models and the clients. */
void sample_sort(json_t *sample, enum order order);
