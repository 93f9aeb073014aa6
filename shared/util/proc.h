/* What /proc says about a process. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

/* This works where getpid() does not: under the /proc of another PID namespace. */
enum { PROC_SELF = -1 };

struct proc_stat {
    char name[64];
    char state; /* such as 'T' if a signal has stopped it, 't' if a debugger has, and 'Z' if it is dead */
};

/* `pid` may be a thread's. If there is no such process, it returns false and zeroes `*stat`. */
bool proc_read_stat(pid_t pid, struct proc_stat *stat);

/* Reads a size such as "Pss" from a file such as "smaps_rollup". If it cannot, it sets errno. */
bool proc_read_size(pid_t pid, const char *file_name, const char *field, size_t *bytes);

/* Returns 0 if it is unknown. */
size_t proc_resident_bytes(pid_t pid);

/* The size of its mappings of files whose paths hold this text. */
size_t proc_mapped_bytes(pid_t pid, const char *part_of_path);
