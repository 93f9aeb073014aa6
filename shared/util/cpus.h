/* How many CPUs this process can keep busy. */
#pragma once

/* The least of its affinity mask and its cgroups' quotas. */
int cpu_count(void);

/*
 * The least quota of a process's cgroups and their ancestors, in CPUs and rounded up, or INT_MAX without one.
 * `membership` is like /proc/self/cgroup, and `root` like /sys/fs/cgroup.
 */
int cpu_quota(const char *membership, const char *root);
