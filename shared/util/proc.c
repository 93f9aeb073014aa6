#include "shared/util/proc.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "shared/util/util.h"

static FILE *open_file(pid_t pid, const char *name)
{
    char path[64];
    if (pid == PROC_SELF)
        snprintf(path, sizeof path, "/proc/self/%s", name);
    else
        snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    return fopen(path, "re");
}

bool proc_read_stat(pid_t pid, struct proc_stat *stat)
{
    char text[128];
    *stat = (struct proc_stat){0};
    FILE *file = open_file(pid, "stat");
    if (!file)
        return false;
    text[fread(text, 1, sizeof text - 1, file)] = '\0';
    fclose(file);
    /* It starts with "PID (NAME) STATE", and the name may hold parentheses and line breaks. */
    const char *start = strchr(text, '('), *end = strrchr(text, ')');
    if (!start || !end || !end[1])
        return false;
    snprintf(stat->name, sizeof stat->name, "%.*s", (int)(end - start - 1), start + 1);
    stat->state = end[2];
    return true;
}

bool proc_read_size(pid_t pid, const char *file_name, const char *field, size_t *bytes)
{
    FILE *file = open_file(pid, file_name);
    if (!file)
        return false;
    char line[128];
    size_t length = strlen(field);
    bool is_found = false;
    while (!is_found && fgets(line, sizeof line, file))
        is_found = strncmp(line, field, length) == 0 && line[length] == ':';
    fclose(file);
    if (is_found)
        *bytes = strtoull(line + length + 1, NULL, 10) * KIB;
    else
        errno = ENODATA;
    return is_found;
}

size_t proc_resident_bytes(pid_t pid)
{
    size_t bytes;
    return proc_read_size(pid, "status", "VmRSS", &bytes) ? bytes : 0;
}

size_t proc_mapped_bytes(pid_t pid, const char *part_of_path)
{
    FILE *file = open_file(pid, "maps");
    char *line = NULL, *dash;
    size_t capacity = 0, total = 0;
    while (file && getline(&line, &capacity, file) > 0) {
        size_t start = strtoull(line, &dash, 16);
        if (strstr(line, part_of_path))
            total += strtoull(dash + 1, NULL, 16) - start;
    }
    free(line);
    if (file)
        fclose(file);
    return total;
}
