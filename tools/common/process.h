/* Child processes, and the files that are installed with the running program. */
#pragma once

#include <limits.h>
#include <sys/types.h>

#include "shared/abi/public_types.h"

/* Like fork, but the child gets `signal` when this process ends, however it does. */
imux_status process_fork_tied(int signal, pid_t *child, imux_error *error);

/* Waits for a child's end, and returns it as a shell would: the exit code, or 128 plus the signal. */
int process_reap(pid_t child);

/* Finds an existing file by its path from the running program's folder. */
imux_status process_find_file(const char *relative, char path[PATH_MAX], imux_error *error);
