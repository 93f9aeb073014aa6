/* The limits that a process's cgroups, and their ancestors, put on it. */
#pragma once

#include <stddef.h>

struct cgroup_files {
    const char *membership, *root;
};

#define OWN_CGROUPS ((struct cgroup_files){"/proc/self/cgroup", "/sys/fs/cgroup"})

/* In CPUs and rounded up, or SIZE_MAX without one. */
size_t cgroup_cpu_quota(struct cgroup_files files);

/* In bytes, or SIZE_MAX without one. */
size_t cgroup_memory_limit(struct cgroup_files files);
