/* What the benchmark found, as one JSON object, and as tables. */
#pragma once

#include "tools/bench/measurement.h"

/* One setting's repeated measurements. */
struct series {
    struct setting setting;
    /* A served series is set beside these, with the same workloads and language. Either may be NULL. */
    const struct series *in_process, *copies;
    struct timing timings[MAX_REPEATS];
};

/* "auto", "nng", "in-process", "per-process" or a server's label. */
const char *results_lane(const struct setting *setting);

/* Pass the result to json_decref. */
json_t *results_create(const struct options *options, const struct target *target);

void results_add_series(json_t *results, const struct series *series);

/* `in_process_resident` is 0 if it was not measured. */
void results_add_footprint(json_t *results, const struct setting *setting, const struct footprint *footprint,
                           int64_t in_process_resident);

void results_print(json_t *results);
