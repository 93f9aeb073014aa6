#include "broker/backends/runner/process.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "shared/util/clock.h"
#include "shared/util/error.h"
#include "shared/util/log.h"
#include "shared/util/util.h"

/* Spawning */

/* A runner, or a broker that it starts, must not speak to the service manager for us. */
static char **make_environment(void)
{
    size_t count = 0, kept = 0;
    while (environ[count])
        count++;
    char **variables = (char **)calloc(count + 1, sizeof *variables);
    for (size_t i = 0; variables && i < count; i++)
        if (strncmp(environ[i], "NOTIFY_SOCKET=", strlen("NOTIFY_SOCKET=")) != 0)
            variables[kept++] = environ[i];
    return variables;
}

/* The sources may have the very numbers that they are to get, so they pass through others. */
static int arrange_descriptors(posix_spawn_file_actions_t *actions, const struct runner_process *process,
                               int output)
{
    int spare = MAX(MAX(process->child_socket, process->file), RUNNER_FILE) + 1;
    return posix_spawn_file_actions_adddup2(actions, output, STDOUT_FILENO) ?:
           posix_spawn_file_actions_adddup2(actions, output, STDERR_FILENO) ?:
           posix_spawn_file_actions_adddup2(actions, process->file, spare) ?:
           posix_spawn_file_actions_adddup2(actions, process->child_socket, RUNNER_SOCKET) ?:
           posix_spawn_file_actions_adddup2(actions, spare, RUNNER_FILE) ?:
           posix_spawn_file_actions_addclose(actions, spare) ?:
           posix_spawn_file_actions_addopen(actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
}

/* Returns an errno. In a session of its own it gets no Ctrl-C, and so outlasts the broker's drain. */
static int spawn(struct runner_process *process, int output)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t none, all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes,
                             POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    posix_spawn_file_actions_init(&actions);
    char **variables = make_environment();
    int failure = variables ? arrange_descriptors(&actions, process, output) : ENOMEM;
    if (!failure)
        failure = posix_spawnp(&process->pid, process->command[0], &actions, &attributes, process->command,
                               variables);
    free((void *)variables);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return failure;
}

/* Its output */

static void end_line(struct runner_process *process)
{
    if (!process->line[0])
        return;
    log_line("model '%s': %s", process->model, process->line);
    memcpy(process->last_line, process->line, sizeof process->line);
    memset(process->line, 0, sizeof process->line);
}

/* Returns what read did. A progress bar ends its lines with a carriage return. */
static ssize_t log_output(struct runner_process *process, int output)
{
    char bytes[4 * KIB];
    ssize_t count = read(output, bytes, sizeof bytes);
    for (size_t i = 0, length = strlen(process->line); (ssize_t)i < count; i++) {
        bool is_end = bytes[i] == '\n' || bytes[i] == '\r';
        if (!is_end && bytes[i] != '\0')
            process->line[length++] = bytes[i];
        if (is_end || length == sizeof process->line - 1) {
            end_line(process);
            length = 0;
        }
    }
    return count;
}

/* Its children may keep the pipe open, so the end of that is only the second best sign of its exit. */
static void log_until_exit(struct runner_process *process, int output)
{
    struct pollfd events[] = {{output, POLLIN, 0},
                              {(int)syscall(SYS_pidfd_open, process->pid, 0), POLLIN, 0}};
    while (!events[1].revents)
        if (poll(events, COUNT_OF(events), -1) > 0 && events[0].revents && log_output(process, output) == 0)
            break;
    if (events[1].fd >= 0)
        close(events[1].fd);
    /* It stays a zombie until it is stopped, so that its id cannot go to another process. */
    while (waitid(P_PID, (id_t)process->pid, &(siginfo_t){0}, WEXITED | WNOWAIT) != 0 && errno == EINTR)
        ;
    kill(-process->pid, SIGKILL);
    /* A child that has left the group may write for ever, so this reads no more than a pipe holds. */
    for (int i = 0; i < 16 && poll(events, 1, 0) > 0 && log_output(process, output) > 0; i++)
        ;
    end_line(process);
}

static void *monitor(void *argument)
{
    struct runner_process *process = argument;
    int output[2] = {-1, -1};
    pthread_setname_np(pthread_self(), "imux-runner");
    int failure = process->start_error = pipe2(output, O_CLOEXEC) == 0 ? spawn(process, output[1]) : errno;
    if (output[1] >= 0)
        close(output[1]);
    sem_post(&process->progress);
    if (!failure) {
        log_until_exit(process, output[0]);
        process->has_exited = true;
        shutdown(process->own_socket, SHUT_RDWR);
        sem_post(&process->progress);
    }
    if (output[0] >= 0)
        close(output[0]);
    return NULL;
}

imux_status runner_process_start(struct runner_process *process, const char *model, char *const *command,
                                 const struct runner_channel *channel, int child_socket, imux_error *error)
{
    *process = (struct runner_process){.model = model,
                                       .command = command,
                                       .own_socket = channel->socket,
                                       .child_socket = child_socket,
                                       .file = channel->file};
    sem_init(&process->progress, 0, 0);
    if ((errno = pthread_create(&process->monitor, NULL, monitor, process)) != 0)
        return error_from_errno(error, "cannot start a thread for its process");
    while (sem_wait(&process->progress) != 0)
        ;
    if (!process->start_error)
        return IMUX_OK;
    pthread_join(process->monitor, NULL);
    process->pid = 0;
    errno = process->start_error;
    return error_from_errno(error, "cannot start '%s'", command[0]);
}

static void explain_end(const struct runner_process *process, int status, imux_error *error)
{
    if (WIFSIGNALED(status))
        error_write(error, IMUX_BROKER_LOST, "its process was ended by signal %d (%s)", WTERMSIG(status),
                    strsignal(WTERMSIG(status)));
    else
        error_write(error, IMUX_BROKER_LOST, "its process exited with status %d%s%s", WEXITSTATUS(status),
                    process->last_line[0] ? ", and last printed: " : "", process->last_line);
}

void runner_process_hang_up(const struct runner_process *process)
{
    if (process->pid)
        shutdown(process->own_socket, SHUT_RDWR);
}

void runner_process_stop(struct runner_process *process, int64_t deadline, imux_error *error)
{
    int status = 0;
    struct timespec limit = clock_timespec(deadline);
    if (!process->pid)
        return;
    runner_process_hang_up(process);
    while (sem_clockwait(&process->progress, CLOCK_MONOTONIC, &limit) != 0 && errno == EINTR)
        ;
    kill(-process->pid, SIGKILL);
    pthread_join(process->monitor, NULL);
    waitpid(process->pid, &status, 0);
    process->pid = 0;
    if (error)
        explain_end(process, status, error);
}
