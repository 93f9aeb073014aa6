#include "tools/common/launcher.h"

#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "shared/util/clock.h"
#include "shared/util/error.h"
#include "shared/util/log.h"

#define READY "READY=1"

/* This delays only the news of a failed start. */
enum { EXIT_CHECK_MS = 10 };

imux_status launcher_open(struct launcher *launcher, imux_error *error)
{
    /* An abstract address leaves no file. It is random, since the broker goes on using it after we close it.
     */
    uint64_t number;
    if (getrandom(&number, sizeof number, 0) != sizeof number)
        return error_from_errno(error, "cannot draw a random number");
    size_t length =
        (size_t)snprintf(launcher->address, sizeof launcher->address, "@infermux-%" PRIx64, number);
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    memcpy(address.sun_path + 1, launcher->address + 1, length - 1);
    launcher->socket = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (launcher->socket < 0)
        return error_from_errno(error, "cannot make a socket");
    if (bind(launcher->socket, (struct sockaddr *)&address,
             offsetof(struct sockaddr_un, sun_path) + length) == 0)
        return IMUX_OK;
    imux_status status = error_from_errno(error, "cannot bind a socket to '%s'", launcher->address);
    close(launcher->socket);
    return status;
}

void launcher_exec(const struct launcher *launcher, const char *const *command)
{
    if (setenv("NOTIFY_SOCKET", launcher->address, 1) == 0)
        execv(command[0], (char *const *)command);
    log_line("cannot run '%s': %m", command[0]);
    _exit(EXIT_FAILURE);
}

static bool receive_ready(const struct launcher *launcher)
{
    char notice[sizeof READY - 1];
    return poll(&(struct pollfd){.fd = launcher->socket, .events = POLLIN}, 1, EXIT_CHECK_MS) == 1 &&
           recv(launcher->socket, notice, sizeof notice, 0) == sizeof notice &&
           memcmp(notice, READY, sizeof notice) == 0;
}

imux_status launcher_await_ready(const struct launcher *launcher, pid_t child, int timeout_ms,
                                 imux_error *error)
{
    int64_t deadline = clock_deadline(timeout_ms);
    while (!receive_ready(launcher)) {
        siginfo_t end = {0};
        if (waitid(P_PID, (id_t)child, &end, WEXITED | WNOHANG | WNOWAIT) != 0 || end.si_pid != 0)
            return error_set(error, IMUX_UNAVAILABLE, "infermuxd ended with status %d before it could serve",
                             end.si_status + (end.si_code > CLD_EXITED ? 128 : 0));
        if (clock_now() > deadline)
            return error_set(error, IMUX_TIMEOUT, "infermuxd did not start within %d ms", timeout_ms);
    }
    return IMUX_OK;
}

void launcher_close(struct launcher *launcher)
{
    /* A forked process may still hold the socket. The broker would block once unread notices had filled it.
     */
    shutdown(launcher->socket, SHUT_RD);
    close(launcher->socket);
}
