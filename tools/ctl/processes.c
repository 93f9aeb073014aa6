#include "tools/ctl/processes.h"

#include <inttypes.h>
#include <string.h>

#include "tools/ctl/output.h"

/* The start of /proc/PID/stat: "PID (NAME) STATE". */
struct process {
    char text[128];
    const char *name; /* NULL if there is no such process */
    char state;
};

static void look_up(int64_t pid, struct process *process)
{
    char path[64];
    *process = (struct process){.name = NULL};
    snprintf(path, sizeof path, "/proc/%" PRId64 "/stat", pid);
    FILE *file = fopen(path, "re");
    if (!file)
        return;
    process->text[fread(process->text, 1, sizeof process->text - 1, file)] = '\0';
    fclose(file);
    char *start = strchr(process->text, '('), *end = strrchr(process->text, ')');
    if (!start || !end)
        return;
    *end = '\0';
    process->name = start + 1;
    process->state = end[2];
}

bool process_is_broker(int64_t pid)
{
    struct process process;
    look_up(pid, &process);
    return process.name && strcmp(process.name, "infermuxd") == 0;
}

json_t *process_name(int64_t pid)
{
    struct process process;
    look_up(pid, &process);
    return process.name ? output_text("%s", process.name) : json_null();
}

bool process_is_stopped(int64_t pid)
{
    struct process process;
    look_up(pid, &process);
    return process.state == 'T' || process.state == 't';
}
