#include "shared/util/cpus.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "shared/util/util.h"

/* Up to two numbers from the start of a file. Where it has none, as for "max", they stay 0. */
static void read_numbers(const char *folder, const char *name, long *first, long *second)
{
    char path[2 * PATH_MAX], text[64], *rest;
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return;
    text[fread(text, 1, sizeof text - 1, file)] = '\0';
    fclose(file);
    *first = strtol(text, &rest, 10);
    if (second)
        *second = strtol(rest, NULL, 10);
}

static int quota_of(const char *folder)
{
    long quota = 0, period = 0;
    read_numbers(folder, "cpu.max", &quota, &period);
    read_numbers(folder, "cpu.cfs_quota_us", &quota, NULL);
    read_numbers(folder, "cpu.cfs_period_us", &period, NULL);
    return quota > 0 && period > 0 ? (int)MIN((quota - 1) / period + 1, INT_MAX) : INT_MAX;
}

/* A container may show its own group as the root, under the host's name for it, so a missing folder is
 * passed. */
static int least_quota_along(const char *root, const char *controllers, const char *group)
{
    char folder[PATH_MAX];
    size_t top = (size_t)snprintf(folder, sizeof folder, "%s/%s", root, controllers);
    snprintf(folder, sizeof folder, "%s/%s%s/", root, controllers, group);
    int least = INT_MAX;
    for (char *slash; (slash = strrchr(folder, '/')) && (size_t)(slash - folder) >= top;) {
        *slash = '\0';
        int quota = quota_of(folder);
        least = MIN(least, quota);
    }
    return least;
}

/* Each line is "ID:CONTROLLERS:GROUP". Version 2 names no controllers, and version 1 has a folder for each
 * list. */
int cpu_quota(const char *membership, const char *root)
{
    char line[PATH_MAX];
    int least = INT_MAX;
    FILE *file = fopen(membership, "re");
    while (file && fgets(line, sizeof line, file)) {
        char *rest = line;
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":"), *group = strsep(&rest, "\n");
        int quota = group && (!controllers[0] || strstr(controllers, "cpu"))
                        ? least_quota_along(root, controllers, group)
                        : INT_MAX;
        least = MIN(least, quota);
    }
    if (file)
        fclose(file);
    return least;
}

int cpu_count(void)
{
    cpu_set_t cpus;
    /* It fails only on a machine with more CPUs than the set has room for. */
    int allowed = sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? CPU_COUNT(&cpus) : CPU_SETSIZE;
    /* It is read once, so that all models are sized alike. */
    static _Atomic int quota;
    if (!quota)
        quota = cpu_quota("/proc/self/cgroup", "/sys/fs/cgroup");
    return MIN(allowed, quota);
}
