#include "tools/bench/usage.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "shared/util/clock.h"
#include "shared/util/error.h"
#include "shared/util/util.h"

imux_status usage_cpu_time(pid_t pid, int64_t *time, imux_error *error)
{
    clockid_t clock;
    struct timespec used;
    if (clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &used) != 0)
        return error_set(error, IMUX_SYSTEM_ERROR, "cannot read the CPU time of process %d", pid);
    *time = used.tv_sec * SECOND + used.tv_nsec;
    return IMUX_OK;
}

static imux_status read_memory(pid_t pid, const char *field, int64_t *size, imux_error *error)
{
    /* Unlike statm and status, this counts the pages instead of estimating them. */
    char line[128];
    snprintf(line, sizeof line, "/proc/%d/smaps_rollup", pid);
    FILE *file = fopen(line, "re");
    if (!file)
        return error_from_errno(error, "cannot read '%s'", line);
    *size = 0;
    while (fgets(line, sizeof line, file))
        if (strncmp(line, field, strlen(field)) == 0)
            *size = strtoll(line + strlen(field), NULL, 10) * (int64_t)KIB;
    fclose(file);
    return IMUX_OK;
}

imux_status usage_resident(pid_t pid, int64_t *size, imux_error *error)
{
    return read_memory(pid, "Rss:", size, error);
}

imux_status usage_proportional(pid_t pid, int64_t *size, imux_error *error)
{
    return read_memory(pid, "Pss:", size, error);
}
