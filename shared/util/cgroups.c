#include "shared/util/cgroups.h"

#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "shared/util/util.h"

typedef size_t limit_reader(const char *folder);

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

static size_t quota_of(const char *folder)
{
    long quota = 0, period = 0;
    read_numbers(folder, "cpu.max", &quota, &period);
    read_numbers(folder, "cpu.cfs_quota_us", &quota, NULL);
    read_numbers(folder, "cpu.cfs_period_us", &period, NULL);
    return quota > 0 && period > 0 ? (size_t)((quota - 1) / period + 1) : SIZE_MAX;
}

/* Above memory.high the kernel kills nothing, but slows the group to a crawl. */
static size_t memory_of(const char *folder)
{
    static const char *const names[] = {"memory.max", "memory.high", "memory.limit_in_bytes"};
    size_t least = SIZE_MAX;
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        long bytes = 0;
        read_numbers(folder, names[i], &bytes, NULL);
        least = bytes > 0 ? MIN(least, (size_t)bytes) : least;
    }
    return least;
}

/* A container may show its own group as the root, under the host's name for it, so a missing folder is
 * passed. */
static size_t least_along(const char *root, const char *controllers, const char *group,
                          limit_reader *read_limit)
{
    char folder[PATH_MAX];
    size_t top = (size_t)snprintf(folder, sizeof folder, "%s/%s", root, controllers), least = SIZE_MAX;
    snprintf(folder, sizeof folder, "%s/%s%s/", root, controllers, group);
    for (char *slash; (slash = strrchr(folder, '/')) && (size_t)(slash - folder) >= top;) {
        *slash = '\0';
        size_t limit = read_limit(folder);
        least = MIN(least, limit);
    }
    return least;
}

/* Each line is "ID:CONTROLLERS:GROUP". Version 2 names no controllers, and version 1 has a folder for each
 * list. */
static size_t find_least(struct cgroup_files files, const char *controller, limit_reader *read_limit)
{
    char line[PATH_MAX];
    size_t least = SIZE_MAX;
    FILE *file = fopen(files.membership, "re");
    while (file && fgets(line, sizeof line, file)) {
        char *rest = line;
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":"), *group = strsep(&rest, "\n");
        size_t limit = group && (!controllers[0] || strstr(controllers, controller))
                           ? least_along(files.root, controllers, group, read_limit)
                           : SIZE_MAX;
        least = MIN(least, limit);
    }
    if (file)
        fclose(file);
    return least;
}

size_t cgroup_cpu_quota(struct cgroup_files files)
{
    return find_least(files, "cpu", quota_of);
}

size_t cgroup_memory_limit(struct cgroup_files files)
{
    return find_least(files, "memory", memory_of);
}
