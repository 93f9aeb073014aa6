/* What processes use of the machine. */
#pragma once

#include <sys/types.h>

#include "shared/abi/public_types.h"

/* Of all its threads, in nanoseconds. */
imux_status usage_cpu_time(pid_t pid, int64_t *time, imux_error *error);

/* In bytes. */
imux_status usage_resident(pid_t pid, int64_t *size, imux_error *error);

/* The same, with each shared page divided among the processes that map it, so that sums are right. */
imux_status usage_proportional(pid_t pid, int64_t *size, imux_error *error);
