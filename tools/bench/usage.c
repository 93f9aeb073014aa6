#include "tools/bench/usage.h"

#include "shared/util/clock.h"
#include "shared/util/error.h"
#include "shared/util/proc.h"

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
    size_t bytes;
    if (!proc_read_size(pid, "smaps_rollup", field, &bytes))
        return error_from_errno(error, "cannot read '/proc/%d/smaps_rollup'", pid);
    *size = (int64_t)bytes;
    return IMUX_OK;
}

imux_status usage_resident(pid_t pid, int64_t *size, imux_error *error)
{
    return read_memory(pid, "Rss", size, error);
}

imux_status usage_proportional(pid_t pid, int64_t *size, imux_error *error)
{
    return read_memory(pid, "Pss", size, error);
}
