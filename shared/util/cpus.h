#pragma once

#include <sched.h>
#include <unistd.h>

/* The CPUs that this process may run on. */
static inline int cpu_count(void)
{
    cpu_set_t cpus;
    /* It fails only on a machine with more CPUs than the set has room for. */
    return sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? CPU_COUNT(&cpus) : CPU_SETSIZE;
}
