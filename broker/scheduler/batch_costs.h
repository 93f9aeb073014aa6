/*
 * Learns what a model's batches cost by their size, and so how far batching pays. Size is counted in bytes of
 * input, which follow both the rows and their length. Each doubling of it is a class.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { SIZE_CLASSES = 40, COST_SAMPLES = 5 };

/* Starts zeroed. */
struct batch_costs {
    struct size_class {
        float samples[COST_SAMPLES]; /* the latest times for a byte, in nanoseconds */
        float cost;                  /* 0 until there are enough of them */
        uint32_t count;
    } classes[SIZE_CLASSES];
    uint32_t runs;
    size_t limit; /* the bytes that the next batch may have; 0 until anything is known */
};

/* For a run that succeeded while other requests were about. A lone request's runs are no measure of a
 * crowd's. */
void batch_costs_add(struct batch_costs *costs, size_t bytes, int64_t run_time);
