/* One measurement, in fresh processes: no runtime's threads or CUDA context outlive it. */
#pragma once

#include "tools/bench/reference.h"

struct timing {
    double p50, p99;   /* microseconds */
    double throughput; /* requests a second, of all clients */
    double flood_throughput;
    double batch_size, run_time; /* the broker's means: requests, and microseconds */
    /* Of the clients and their server together; NAN if the server's processes are unknown. */
    double cpu_time, memory; /* microseconds a request, and bytes */
    bool rounded;            /* an output was close to the reference, but not equal */
};

/* Calls the model in-process, a few times. `*resident` is that process's memory afterwards, in bytes. */
imux_status measurement_find_reference(const struct setting *setting, struct reference *reference,
                                       int64_t *resident, imux_error *error);

/* Fails if a client's first or last outputs differ from the reference. */
imux_status measurement_time(const struct setting *setting, struct timing *timing, imux_error *error);

struct footprint {
    double cpu_percent; /* of one core */
    int64_t resident;   /* bytes */
};

/* Measures the broker while its clients, after one request each, do nothing. */
imux_status measurement_idle(const struct setting *setting, struct footprint *footprint, imux_error *error);
