#include "tools/common/process.h"

#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "shared/util/error.h"

imux_status process_fork_tied(int signal, pid_t *child, imux_error *error)
{
    pid_t parent = getpid();
    fflush(stdout);
    pid_t forked = fork();
    if (forked < 0)
        return error_from_errno(error, "cannot start a process");
    if (forked == 0 && (prctl(PR_SET_PDEATHSIG, signal) != 0 || getppid() != parent))
        _exit(EXIT_FAILURE);
    *child = forked;
    return IMUX_OK;
}

int process_reap(pid_t child)
{
    int status = 0;
    waitpid(child, &status, 0);
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

imux_status process_find_file(const char *relative, char path[PATH_MAX], imux_error *error)
{
    char program[PATH_MAX];
    if (!realpath("/proc/self/exe", program))
        return error_from_errno(error, "cannot find the running program");
    char wanted[PATH_MAX];
    snprintf(wanted, sizeof wanted, "%s/%s", dirname(program), relative);
    return realpath(wanted, path) ? IMUX_OK : error_from_errno(error, "cannot find '%s'", wanted);
}
