/*
 * A library that takes over the calls which acquire memory, mappings, descriptors and threads, and all CUDA
 * calls. It fails one that has not failed before, and notices what is never given back. The test links it,
 * and preloads it in the broker.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* Names the file that holds the plan. */
#define FAULT_INJECTION_PLAN "FAULT_INJECTION_PLAN"

#define FAULT_INJECTION_LEAK "fault injection: leaked"

enum { FAULT_INJECTION_SITES = 1 << 16, FAULT_INJECTION_TEXT = 512 };

/* Calls with the same stack. Counting by site, unlike counting all calls, does not depend on threads' timing.
 */
struct site {
    _Atomic uint64_t key;
    _Atomic uint32_t run, calls; /* in that run */
    _Atomic uint32_t failures;   /* so the call with this index is the next to fail */
};

struct plan {
    bool is_thorough; /* every call fails once, and not only each site's first */
    uint32_t salt;    /* another one makes all sites new */
    uint32_t run;
    atomic_bool is_armed, has_fired;
    atomic_bool is_serving;     /* a failure means something else then, so sites count anew */
    atomic_bool is_lasting;     /* after the first failure, everything fails */
    atomic_bool has_broken_gpu; /* the CUDA call that failed was one that only a broken GPU refuses */
    char failure[FAULT_INJECTION_TEXT];
    struct site sites[FAULT_INJECTION_SITES];
};

/* Makes this process follow a plan. Programs that find FAULT_INJECTION_PLAN set do so by themselves. */
void fault_injection_follow(struct plan *followed);

/* Prints a line for each block and mapping that is still held, and counts them. It also runs at exit. */
int fault_injection_report_leaks(void);
