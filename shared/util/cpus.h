/* How many CPUs this process can keep busy. */
#pragma once

/* The least of its affinity mask, its cgroups' quotas and any limit. */
int cpu_count(void);

/* Before other threads start. 0 is no limit. */
void cpu_set_limit(int count);
