#include "tools/common/process_group.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "shared/util/error.h"
#include "tools/common/process.h"

/* A member says how it fares with an imux_error, and the parent lets it go on with a byte. */
static void tell_parent(const struct process_group_member *self, const imux_error *outcome)
{
    char go;
    if (send(self->channel, outcome, sizeof *outcome, MSG_NOSIGNAL) < 0 ||
        recv(self->channel, &go, 1, 0) != 1)
        _exit(EXIT_FAILURE);
}

void process_group_pause(const struct process_group_member *self)
{
    tell_parent(self, &(imux_error){.status = IMUX_OK});
}

static _Noreturn void run_member(const struct process_group_member *self, process_group_job *job,
                                 const void *context, void *shared)
{
    imux_error outcome = {0};
    outcome.status = job(self, context, shared, &outcome);
    tell_parent(self, &outcome);
    _exit(EXIT_SUCCESS);
}

static imux_status add_member(struct process_group *group, process_group_job *job, const void *context,
                              imux_error *error)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return error_from_errno(error, "cannot make a channel to process %zu", group->size + 1);
    pid_t pid = -1;
    imux_status status = process_fork_tied(SIGKILL, &pid, error);
    if (pid == 0)
        run_member(&(struct process_group_member){group->size, getpid(), ends[1]}, job, context,
                   group->shared);
    close(ends[1]);
    if (status != IMUX_OK) {
        close(ends[0]);
        return status;
    }
    group->members[group->size] = (struct process_group_member){group->size, pid, ends[0]};
    group->size++;
    return IMUX_OK;
}

static imux_status gather(const struct process_group *group, imux_error *error)
{
    for (const struct process_group_member *member = group->members; member < group->members + group->size;
         member++) {
        imux_error outcome;
        if (recv(member->channel, &outcome, sizeof outcome, 0) != sizeof outcome)
            return error_set(error, IMUX_SYSTEM_ERROR, "process %d ended unexpectedly", member->pid);
        if (outcome.status != IMUX_OK)
            return error_copy(error, &outcome);
    }
    return IMUX_OK;
}

imux_status process_group_start(struct process_group *group, size_t size, size_t shared_size,
                                process_group_job *job, const void *context, imux_error *error)
{
    *group = (struct process_group){.shared_size = shared_size};
    group->shared = mmap(NULL, shared_size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (group->shared == MAP_FAILED)
        return error_from_errno(error, "cannot map memory for the results");
    while (group->size < size)
        TRY(add_member(group, job, context, error));
    return gather(group, error);
}

imux_status process_group_advance(struct process_group *group, imux_error *error)
{
    /* A member that has died shows when it is gathered. */
    for (size_t i = 0; i < group->size; i++)
        send(group->members[i].channel, "", 1, MSG_NOSIGNAL);
    return gather(group, error);
}

void process_group_stop(struct process_group *group)
{
    for (size_t i = 0; i < group->size; i++)
        kill(group->members[i].pid, SIGKILL);
    for (size_t i = 0; i < group->size; i++) {
        process_reap(group->members[i].pid);
        close(group->members[i].channel);
    }
    if (group->shared != MAP_FAILED)
        munmap(group->shared, group->shared_size);
}
