#include "tools/common/private_broker.h"

#include <assert.h>
#include <ftw.h>
#include <libgen.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "shared/util/error.h"
#include "shared/util/text.h"
#include "tools/common/process.h"
#include "tools/common/report.h"

enum { MAX_WORDS = 32, STATUS_TIMEOUT_MS = 100, RETRY_MICROSECONDS = 5000 };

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

static _Noreturn void run_broker(const char *const *command, const sigset_t *signal_mask)
{
    sigprocmask(SIG_SETMASK, signal_mask, NULL);
    dup2(STDERR_FILENO, STDOUT_FILENO);
    execv(command[0], (char *const *)command);
    log_line("cannot run '%s': %m", command[0]);
    _exit(EXIT_FAILURE);
}

/* Runs the broker until it ends by itself or a signal asks for its end. */
static _Noreturn void run_reaper(struct private_broker *broker, const char *const *command)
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
    if (process_fork(SIGTERM, &pid, NULL) == IMUX_OK) {
        if (pid == 0)
            run_broker(command, &original);
        sigwait(&awaited, &received);
        kill(pid, SIGTERM);
        code = process_reap(pid);
    }
    remove_folder(broker);
    _exit(code);
}

static bool is_operational(const struct private_broker *broker)
{
    json_t *status;
    if (report_fetch(broker->socket, "status", STATUS_TIMEOUT_MS, &status, NULL) != IMUX_OK)
        return false;
    bool operational = report_is_operational(status);
    json_decref(status);
    return operational;
}

/* There is no time limit, since a large model takes long to load. */
static imux_status await_start(struct private_broker *broker, imux_error *error)
{
    while (!is_operational(broker)) {
        int status = 0;
        if (waitpid(broker->reaper, &status, WNOHANG) != 0) {
            broker->reaper = 0;
            return error_set(error, IMUX_UNAVAILABLE, "infermuxd ended with status %d before it could serve",
                             WEXITSTATUS(status));
        }
        usleep(RETRY_MICROSECONDS);
    }
    return IMUX_OK;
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
    TRY(make_folder(broker, error));
    imux_status status = process_fork(SIGTERM, &broker->reaper, error);
    if (status != IMUX_OK) {
        remove_folder(broker);
        return status;
    }
    if (broker->reaper == 0)
        run_reaper(broker, command);
    return await_start(broker, error);
}

void private_broker_stop(struct private_broker *broker)
{
    if (!broker->reaper)
        return;
    kill(broker->reaper, SIGTERM);
    process_reap(broker->reaper);
    broker->reaper = 0;
}
