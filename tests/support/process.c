#include "tests/support/process.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "shared/util.h"

static pid_t fork_mortal(void)
{
    fflush(NULL);
    pid_t child = fork();
    require(child >= 0);
    /* Check kills a finished test's process group, but nothing does if Check itself is killed. */
    if (child == 0)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    return child;
}

pid_t process_spawn(const char *log, const char *const *command)
{
    int output = open(log, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    require(output >= 0);
    pid_t child = fork_mortal();
    if (child == 0) {
        dup2(output, STDOUT_FILENO);
        dup2(output, STDERR_FILENO);
        execv(command[0], (char *const *)command);
        perror(command[0]);
        _exit(127);
    }
    close(output);
    return child;
}

pid_t process_fork(void (*body)(void *argument), void *argument)
{
    pid_t child = fork_mortal();
    if (child == 0) {
        body(argument);
        _exit(0);
    }
    return child;
}

int process_wait(pid_t process)
{
    int status;
    pid_t ended;
    eventually((ended = waitpid(process, &status, WNOHANG)) != 0);
    require(ended == process);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

void process_join(pid_t process)
{
    ck_assert_int_eq(process_wait(process), 0);
}

void process_kill(pid_t process)
{
    require(process > 0 && kill(process, SIGKILL) == 0);
    ck_assert_int_eq(process_wait(process), 128 + SIGKILL);
}

int process_run(const char *const *command, const char **output)
{
    unlink("output");
    int status = process_wait(process_spawn("output", command));
    *output = file_read("output");
    return status;
}

const char *process_expect(const char *const *command, int exit_status)
{
    const char *output;
    int status = process_run(command, &output);
    ck_assert_msg(status == exit_status, "%s ended with %d: %.2000s", command[0], status, output);
    return output;
}

int process_mappings(pid_t process, const char *name)
{
    char line[PATH_MAX + 128];
    snprintf(line, sizeof line, "/proc/%d/maps", process);
    FILE *maps = fopen(line, "re");
    require(maps);
    int count = 0;
    while (fgets(line, sizeof line, maps))
        count += strstr(line, name) != NULL;
    fclose(maps);
    return count;
}

static void list_entries(pid_t process, const char *folder, glob_t *entries)
{
    char pattern[64];
    snprintf(pattern, sizeof pattern, "/proc/%d/%s/*", process, folder);
    require(glob(pattern, 0, NULL, entries) == 0);
}

int process_descriptors(pid_t process, const char *name)
{
    glob_t entries;
    list_entries(process, "fd", &entries);
    int count = 0;
    for (size_t i = 0; i < entries.gl_pathc; i++) {
        char target[PATH_MAX] = "";
        count += readlink(entries.gl_pathv[i], target, sizeof target - 1) > 0 && strstr(target, name);
    }
    globfree(&entries);
    return count;
}

bool process_is_all(pid_t process, char state)
{
    char pattern[64], line[512];
    glob_t threads = {0};
    bool is_all = true;
    snprintf(pattern, sizeof pattern, "/proc/%d/task/*/stat", process);
    glob(pattern, 0, NULL, &threads);
    for (size_t i = 0; i < threads.gl_pathc; i++) {
        FILE *file = fopen(threads.gl_pathv[i], "re");
        if (file && fgets(line, sizeof line, file))
            is_all &= strrchr(line, ')')[2] == state;
        if (file)
            fclose(file);
    }
    globfree(&threads);
    return is_all;
}

int process_threads(pid_t process)
{
    glob_t entries;
    list_entries(process, "task", &entries);
    int count = (int)entries.gl_pathc;
    globfree(&entries);
    return count;
}

const char *file_read(const char *path)
{
    static _Thread_local char text[64 * KIB];
    FILE *file = fopen(path, "re");
    if (!file)
        ck_abort_msg("cannot read %s: %s", path, strerror(errno));
    text[fread(text, 1, sizeof text - 1, file)] = '\0';
    fclose(file);
    return text;
}

void file_write(const char *path, const char *text)
{
    FILE *file = fopen(path, "we");
    require(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

bool file_exists(const char *path)
{
    return access(path, F_OK) == 0;
}

void assert_mentions(const char *text, const char *const *words)
{
    for (; *words; words++)
        if (!strstr(text, *words))
            ck_abort_msg("'%s' is missing from: %.2000s", *words, text);
}
