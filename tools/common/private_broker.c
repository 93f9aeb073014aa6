#include "tools/common/private_broker.h"

#include <assert.h>
#include <ftw.h>
#include <libgen.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "shared/util/error.h"
#include "shared/util/text.h"
#include "tools/common/launcher.h"
#include "tools/common/process.h"

enum { MAX_WORDS = 32 };

static imux_status make_folder(struct private_broker *broker, imux_error *error)
{
    const char *parent = getenv("TMPDIR");
    if (!parent || !parent[0])
        parent = "/tmp";
    snprintf(broker->socket, sizeof broker->socket, "%s/infermux.XXXXXX", parent);
    if (!mkdtemp(broker->socket))
        return error_from_errno(error, "cannot make a folder in '%s'", parent);
    text_append(broker->socket, sizeof broker->socket, "/socket");
    return IMUX_OK;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *position)
{
    (void)status, (void)kind, (void)position;
    return remove(path);
}

static void remove_folder(struct private_broker *broker)
{
    nftw(dirname(broker->socket), remove_entry, 1, FTW_DEPTH | FTW_PHYS);
}

/* Runs the broker until it ends by itself or a signal asks for its end. */
static _Noreturn void run_reaper(struct private_broker *broker, const struct launcher *launcher,
                                 const char *const *command)
{
    sigset_t awaited, original;
    sigemptyset(&awaited);
    for (const int *signal = (const int[]){SIGCHLD, SIGTERM, SIGINT, SIGHUP, SIGQUIT, 0}; *signal; signal++)
        sigaddset(&awaited, *signal);
    sigprocmask(SIG_BLOCK, &awaited, &original);
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL, .sa_flags = SA_NOCLDSTOP}, NULL);
    /* Out of the terminal's reach, Ctrl-C stops the broker once, through this process. */
    setsid();

    int code = EXIT_FAILURE, received;
    pid_t pid;
    if (process_fork_tied(SIGTERM, &pid, NULL) == IMUX_OK) {
        if (pid == 0) {
            sigprocmask(SIG_SETMASK, &original, NULL);
            dup2(STDERR_FILENO, STDOUT_FILENO);
            launcher_exec(launcher, command);
        }
        sigwait(&awaited, &received);
        kill(pid, SIGTERM);
        code = process_reap(pid);
    }
    remove_folder(broker);
    _exit(code);
}

static imux_status start(struct private_broker *broker, const struct launcher *launcher,
                         const char *const *command, imux_error *error)
{
    TRY(make_folder(broker, error));
    imux_status status = process_fork_tied(SIGTERM, &broker->reaper, error);
    if (status != IMUX_OK) {
        remove_folder(broker);
        return status;
    }
    if (broker->reaper == 0)
        run_reaper(broker, launcher, command);
    /* There is no time limit, since a large model takes long to load. */
    return launcher_await_ready(launcher, broker->reaper, -1, error);
}

imux_status private_broker_start(struct private_broker *broker, const char *const *arguments,
                                 imux_error *error)
{
    broker->reaper = 0;
    char program[PATH_MAX];
    TRY(process_find_file("infermuxd", program, error));
    const char *command[MAX_WORDS] = {program, "--socket", broker->socket};
    for (size_t count = 3; *arguments; count++) {
        assert(count + 1 < MAX_WORDS);
        command[count] = *arguments++;
    }
    struct launcher launcher;
    TRY(launcher_open(&launcher, error));
    imux_status status = start(broker, &launcher, command, error);
    launcher_close(&launcher);
    return status;
}

void private_broker_stop(struct private_broker *broker)
{
    if (!broker->reaper)
        return;
    kill(broker->reaper, SIGTERM);
    process_reap(broker->reaper);
    broker->reaper = 0;
}
