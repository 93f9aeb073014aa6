/* A runner's process: starting it, logging what it prints, and noticing its end. */
#pragma once

#include <pthread.h>
#include <semaphore.h>

#include "shared/protocol/runner_channel.h"

enum { RUNNER_LINE_SIZE = 400 };

struct runner_process {
    const char *model; /* its name, for the log */
    pid_t pid;         /* 0 while there is none. It is also that of its process group. */
    _Atomic bool has_exited;

    /* The monitor thread's. It is the parent, since a runner dies with the thread that started it. */
    pthread_t monitor;
    sem_t progress; /* posted once the process has started or failed to, and again once it has exited */
    char *const *command;
    int own_socket, child_socket, file;
    int start_error;
    char line[RUNNER_LINE_SIZE], last_line[RUNNER_LINE_SIZE];
};

/* `command` ends with NULL. When the process exits, whoever waits on the channel is woken. */
imux_status runner_process_start(struct runner_process *process, const char *model, char *const *command,
                                 const struct runner_channel *channel, int child_socket, imux_error *error);

/* Tells it to exit, so that several can do that at once. Accepts one that is not running. */
void runner_process_hang_up(const struct runner_process *process);

/*
 * Hangs up, gives it until the deadline to exit, and kills what is left of it and its children. If `error` is
 * not NULL it says how the process ended, with IMUX_BROKER_LOST. Accepts one that is not running.
 */
void runner_process_stop(struct runner_process *process, int64_t deadline, imux_error *error);
