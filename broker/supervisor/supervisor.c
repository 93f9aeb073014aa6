#include "broker/supervisor/supervisor.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "broker/supervisor/crash_analysis.h"
#include "broker/supervisor/notify.h"
#include "broker/transport/signals.h"
#include "shared/util/error.h"
#include "shared/util/log.h"
#include "shared/util/proc.h"

/* A broker that lived this long was no part of a series of crashes. */
#define STEADY_LIFE (10 * SECOND)
#define FIRST_PAUSE (50 * MILLISECOND)
#define LONGEST_PAUSE (5 * SECOND)

struct supervisor {
    const struct config *config;
    struct restart_state *restart_state;
    struct status_page *page;
    pid_t broker;
    struct exit_info exit_info;
    struct stop_signals stop_signals;
    int64_t pause;      /* before the next restart */
    bool has_lost_path; /* to another broker */
};

static sigset_t awaited_signals(void)
{
    sigset_t signals = signals_that_stop();
    sigaddset(&signals, SIGCHLD);
    return signals;
}

/* Returns whether it was told to stop. */
static bool await_signal(struct supervisor *supervisor, int64_t time)
{
    sigset_t signals = awaited_signals();
    struct timespec timeout = clock_timespec(time);
    int signal = sigtimedwait(&signals, NULL, &timeout);
    return signal > 0 && signal != SIGCHLD &&
           stop_signals_add(&supervisor->stop_signals, signal, clock_now());
}

static void pass_on_stop(const struct supervisor *supervisor)
{
    bool is_repeated = supervisor->stop_signals.count > 1;
    if (is_repeated)
        log_line("second signal: exiting at once");
    kill(supervisor->broker, is_repeated ? SIGKILL : SIGTERM);
}

/* Also reaps the orphans that come to a container's first process. */
static bool has_exited(struct supervisor *supervisor, bool *is_stopped)
{
    int status;
    for (pid_t child; (child = waitpid(-1, &status, WNOHANG | WUNTRACED | WCONTINUED)) > 0;) {
        if (child != supervisor->broker)
            continue;
        supervisor->exit_info.wait_status = status;
        *is_stopped = WIFSTOPPED(status);
        if (WIFEXITED(status) || WIFSIGNALED(status))
            return true;
    }
    return false;
}

/* Only the debugger's waitpid hears of such a stop. */
static bool is_held_by_debugger(pid_t broker)
{
    struct proc_stat stat;
    return proc_read_stat(broker, &stat) && stat.state == 't';
}

static void examine(struct supervisor *supervisor, struct watchdog *watchdog)
{
    enum verdict verdict = watchdog_check(watchdog, supervisor->page, clock_now());
    if (verdict == VERDICT_PING) {
        supervisor->exit_info.oom_kills[0] = supervisor->exit_info.oom_kills[1];
        supervisor->exit_info.oom_kills[1] = crash_analysis_count_oom_kills();
    }
    if (verdict > VERDICT_PING)
        supervisor->exit_info.verdict = verdict;
    if (verdict != VERDICT_HEALTHY)
        kill(supervisor->broker, verdict == VERDICT_PING ? PING_SIGNAL : SIGKILL);
}

/* The broker makes its sockets again when it is pinged. */
static void repair_endpoint(struct supervisor *supervisor)
{
    struct endpoint *endpoint = &supervisor->restart_state->endpoint;
    imux_error error;
    if (supervisor->page->is_told_to_stop || supervisor->has_lost_path ||
        !endpoint_needs_repair(endpoint, clock_now()))
        return;
    if ((supervisor->has_lost_path =
             endpoint_is_lost(endpoint, endpoint_restore_lock(endpoint, &error), &error)))
        log_line("%s", error.message);
    kill(supervisor->broker, supervisor->has_lost_path ? SIGTERM : PING_SIGNAL);
}

static void await_exit(struct supervisor *supervisor)
{
    struct watchdog watchdog = {.hang_time = supervisor->config->hang_time,
                                .drain_time = supervisor->config->drain_time};
    for (bool is_stopped = false; !has_exited(supervisor, &is_stopped);) {
        watchdog.is_told_to_stop = supervisor->stop_signals.count > 0 || supervisor->has_lost_path;
        repair_endpoint(supervisor);
        if (!is_stopped && !is_held_by_debugger(supervisor->broker))
            examine(supervisor, &watchdog);
        if (await_signal(supervisor, WATCHDOG_PERIOD))
            pass_on_stop(supervisor);
    }
}

static void become_broker(struct supervisor *supervisor)
{
    sigset_t children;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != supervisor->page->supervisor_pid)
        _exit(EXIT_FAILURE);
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    sigprocmask(SIG_UNBLOCK, &children, NULL);
    endpoint_disown(&supervisor->restart_state->endpoint);
    supervisor->page->pid = getpid();
}

static imux_status start_broker(struct supervisor *supervisor, imux_error *error)
{
    struct endpoint *endpoint = &supervisor->restart_state->endpoint;
    TRY(endpoint_restore_lock(endpoint, error));
    if (endpoint->listener < 0)
        TRY(endpoint_listen(endpoint, error));
    status_page_reset(supervisor->page);
    uint64_t oom_kills = crash_analysis_count_oom_kills();
    supervisor->exit_info = (struct exit_info){.oom_kills = {oom_kills, oom_kills}};
    if ((supervisor->broker = fork()) < 0)
        return error_from_errno(error, "cannot start the broker's process");
    if (supervisor->broker == 0)
        become_broker(supervisor);
    else
        endpoint_hand_over(endpoint);
    return IMUX_OK;
}

/* An exit in these cases is the broker's own, and it has logged the reason. */
static imux_status conclude(const struct supervisor *supervisor, const char *crash, imux_error *error)
{
    int status = supervisor->exit_info.wait_status;
    if (supervisor->has_lost_path)
        return error_set(error, IMUX_ALREADY_EXISTS, "%s", "");
    if (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_SUCCESS && supervisor->page->is_told_to_stop)
        return IMUX_OK;
    bool is_explained =
        (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_FAILURE) || supervisor->stop_signals.count > 1;
    return error_set(error, IMUX_EXECUTION_FAILED, "%s", is_explained ? "" : crash);
}

static void announce_restart(struct supervisor *supervisor, const struct crash_report *crash)
{
    struct status_page *page = supervisor->page;
    if (crash->time - page->started > STEADY_LIFE)
        supervisor->pause = 0;
    page->crashes[page->restarts % STATUS_PAGE_CRASHES] = *crash;
    page->restarts++;
    page->state = BROKER_RESTARTING;
    notify_manager("STATUS=Restarting");
    if (supervisor->pause == 0)
        log_line("%s; restarting it", crash->text);
    else
        log_line("%s; restarting it in %.2f s", crash->text, (double)supervisor->pause / SECOND);
}

/* False if it is told to stop meanwhile. */
static bool back_off(struct supervisor *supervisor)
{
    int64_t until = clock_now() + supervisor->pause;
    supervisor->pause = MIN(MAX(2 * supervisor->pause, FIRST_PAUSE), LONGEST_PAUSE);
    for (int64_t left; (left = until - clock_now()) > 0;)
        if (await_signal(supervisor, left))
            return false;
    return true;
}

imux_status supervisor_run(const struct config *config, struct restart_state *restart_state, bool *is_broker,
                           imux_error *error)
{
    struct supervisor supervisor = {
        .config = config, .restart_state = restart_state, .page = restart_state->endpoint.page};
    sigset_t signals = awaited_signals();
    signal(SIGCHLD, SIG_DFL);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    supervisor.page->supervisor_pid = getpid();
    do {
        struct crash_report crash;
        if (start_broker(&supervisor, error) != IMUX_OK) {
            /* The shortage that killed the last broker may not be over yet. */
            if (!supervisor.page->has_served || error->status == IMUX_ALREADY_EXISTS)
                return error->status;
            log_line("%s; trying again", error->message);
            continue;
        }
        if ((*is_broker = supervisor.broker == 0))
            return IMUX_OK;
        await_exit(&supervisor);
        crash_analysis_run(&supervisor.exit_info, supervisor.page, &restart_state->crash_history, &crash);
        /* What never worked will not work by being tried again. */
        if (supervisor.stop_signals.count > 0 || supervisor.has_lost_path ||
            supervisor.page->is_told_to_stop || !supervisor.page->has_served)
            return conclude(&supervisor, crash.text, error);
        announce_restart(&supervisor, &crash);
    } while (back_off(&supervisor));
    return IMUX_OK;
}
