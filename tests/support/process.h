/* Processes and files, for system tests. Whatever goes wrong in here fails the test. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>
#include <unistd.h>

#include "shared/clock.h"
#include "tests/support/test.h"

/* How long a test waits for what must happen. Only a failing test waits this long. */
enum { PATIENCE_MS = 30000 };

#define LIST(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Unlike ck_assert, it neither allocates nor locks when it passes, so it cannot hide a race. */
#define require(condition) ((condition) ? (void)0 : (void)ck_abort_msg("Requirement '%s' failed", #condition))

#define eventually(condition)                                                                                \
    for (int64_t deadline_ = clock_deadline(PATIENCE_MS); !(condition); usleep(1000))                        \
        if (clock_now() > deadline_)                                                                         \
    ck_abort_msg("'%s' never came true", #condition)

/* Starts a program, which appends its standard output and error to the file `log`. */
pid_t process_spawn(const char *log, const char *const *command);

/* Runs `body` in a forked child, in which assertions work as in the test. */
pid_t process_fork(void (*body)(void *argument), void *argument);

/* Returns the exit status, or 128 plus the signal, as a shell does. */
int process_wait(pid_t process);

/* Waits for an exit status of 0. */
void process_join(pid_t process);

void process_kill(pid_t process);

/* Runs a program to its end. `*output` is its standard output and error, as from file_read. */
int process_run(const char *const *command, const char **output);

/* The same, for a program that must end with this status. Returns its output. */
const char *process_expect(const char *const *command, int exit_status);

/* How many of a process's mappings, or descriptors, have `name` in their path. */
int process_mappings(pid_t process, const char *name);
int process_descriptors(pid_t process, const char *name);

int process_threads(pid_t process);

/* Whether each thread that it has left is in this state, such as 'T' for stopped or 'Z' for dead. */
bool process_is_all(pid_t process, char state);

/* The text lasts until this thread's next call. */
const char *file_read(const char *path);
void file_write(const char *path, const char *text);
bool file_exists(const char *path);

/* Fails unless `text` contains each of `words`. */
void assert_mentions(const char *text, const char *const *words);
