#include "shared/util/cpus.h"

#include <sched.h>

#include "shared/util/cgroups.h"
#include "shared/util/util.h"

static int limit;

int cpu_count(void)
{
    cpu_set_t cpus;
    /* It fails only on a machine with more CPUs than the set has room for. */
    int allowed = sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? CPU_COUNT(&cpus) : CPU_SETSIZE;
    /* It is read once, so that all models are sized alike. */
    static _Atomic size_t quota;
    if (!quota)
        quota = cgroup_cpu_quota(OWN_CGROUPS);
    return (int)MIN((size_t)MIN(allowed, limit ?: allowed), quota);
}

void cpu_set_limit(int count)
{
    limit = count;
}
