#include "tools/common/crew.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "shared/util/error.h"
#include "tools/common/process.h"

/* A member says how it fares with an imux_error, and the parent lets it go on with a byte. */
static void tell_parent(const struct crew_member *self, const imux_error *outcome)
{
    char go;
    if (send(self->channel, outcome, sizeof *outcome, MSG_NOSIGNAL) < 0 ||
        recv(self->channel, &go, 1, 0) != 1)
        _exit(EXIT_FAILURE);
}

void crew_pause(const struct crew_member *self)
{
    tell_parent(self, &(imux_error){.status = IMUX_OK});
}

static _Noreturn void run_member(const struct crew_member *self, crew_job *job, const void *context,
                                 void *board)
{
    imux_error outcome = {0};
    outcome.status = job(self, context, board, &outcome);
    tell_parent(self, &outcome);
    _exit(EXIT_SUCCESS);
}

static imux_status add_member(struct crew *crew, crew_job *job, const void *context, imux_error *error)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return error_from_errno(error, "cannot make a channel to process %zu", crew->size + 1);
    pid_t pid = -1;
    imux_status status = process_fork(SIGKILL, &pid, error);
    if (pid == 0)
        run_member(&(struct crew_member){crew->size, getpid(), ends[1]}, job, context, crew->board);
    close(ends[1]);
    if (status != IMUX_OK) {
        close(ends[0]);
        return status;
    }
    crew->members[crew->size] = (struct crew_member){crew->size, pid, ends[0]};
    crew->size++;
    return IMUX_OK;
}

static imux_status gather(const struct crew *crew, imux_error *error)
{
    for (const struct crew_member *member = crew->members; member < crew->members + crew->size; member++) {
        imux_error outcome;
        if (recv(member->channel, &outcome, sizeof outcome, 0) != sizeof outcome)
            return error_set(error, IMUX_SYSTEM_ERROR, "process %d ended unexpectedly", member->pid);
        if (outcome.status != IMUX_OK)
            return error_copy(error, &outcome);
    }
    return IMUX_OK;
}

imux_status crew_start(struct crew *crew, size_t size, size_t board_size, crew_job *job, const void *context,
                       imux_error *error)
{
    *crew = (struct crew){.board_size = board_size};
    crew->board = mmap(NULL, board_size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (crew->board == MAP_FAILED)
        return error_from_errno(error, "cannot map memory for the results");
    while (crew->size < size)
        TRY(add_member(crew, job, context, error));
    return gather(crew, error);
}

imux_status crew_advance(struct crew *crew, imux_error *error)
{
    /* A member that has died shows when it is gathered. */
    for (size_t i = 0; i < crew->size; i++)
        send(crew->members[i].channel, "", 1, MSG_NOSIGNAL);
    return gather(crew, error);
}

void crew_stop(struct crew *crew)
{
    for (size_t i = 0; i < crew->size; i++)
        kill(crew->members[i].pid, SIGKILL);
    for (size_t i = 0; i < crew->size; i++) {
        process_reap(crew->members[i].pid);
        close(crew->members[i].channel);
    }
    if (crew->board != MAP_FAILED)
        munmap(crew->board, crew->board_size);
}
