#include "tools/ctl/processes.h"

#include <string.h>

#include "shared/util/proc.h"
#include "tools/ctl/output.h"

bool process_is_broker(int64_t pid)
{
    struct proc_stat stat;
    return proc_read_stat((pid_t)pid, &stat) && strcmp(stat.name, "infermuxd") == 0;
}

json_t *process_name(int64_t pid)
{
    struct proc_stat stat;
    return proc_read_stat((pid_t)pid, &stat) ? output_text("%s", stat.name) : json_null();
}

bool process_is_stopped(int64_t pid)
{
    struct proc_stat stat;
    return proc_read_stat((pid_t)pid, &stat) && (stat.state == 'T' || stat.state == 't');
}
