#include "broker/transport/control.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "broker/models/weight_resave.h"
#include "broker/transport/connections.h"
#include "broker/transport/endpoint_repair.h"
#include "shared/util/clock.h"
#include "shared/util/error.h"
#include "shared/util/log.h"

bool control_add_source(const struct control *control, int descriptor, const enum source_kind *source)
{
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = (void *)source};
    return epoll_ctl(control->epoll, EPOLL_CTL_ADD, descriptor, &event) == 0;
}

static void answer_ping(struct control *control)
{
    struct engine *engine = control->engine;
    engine_lock(engine);
    core_abort_overdue(&engine->core, clock_now());
    status_page_add(&engine->core.page->heartbeat, 1);
    engine_unlock(engine);
    endpoint_repair(control);
}

/* Returns when it is next due. A supervisor checks the endpoint itself, so that an idle broker never wakes.
 */
static int64_t do_timed_work(struct control *control, int64_t now)
{
    if (now >= control->next_sweep)
        connections_sweep(control, now);
    if (control->endpoint->lock_file < 0)
        return control->next_sweep;
    if (now >= control->endpoint->next_check)
        weight_resave_submit(control->tasks);
    if (endpoint_needs_repair(control->endpoint, now))
        endpoint_repair(control);
    return MIN(control->next_sweep, control->endpoint->next_check);
}

/* A terminal signals the supervisor too, which passes that on, so with a supervisor it does the counting. */
static void start_stopping(struct control *control)
{
    engine_lock(control->engine);
    engine_drain(control->engine);
    engine_unlock(control->engine);
    if (control->stop_signals.count > 1 && !control->endpoint->page->supervisor_pid) {
        log_line("second signal: exiting at once");
        endpoint_unlink(control->endpoint);
        _exit(EXIT_FAILURE);
    }
}

static void handle_signal(struct control *control)
{
    struct signalfd_siginfo received;
    if (read(control->signals, &received, sizeof received) != sizeof received)
        return;
    if (received.ssi_signo == PING_SIGNAL)
        answer_ping(control);
    else if (stop_signals_add(&control->stop_signals, (int)received.ssi_signo, clock_now()))
        start_stopping(control);
}

/* One event at a time, since handling one may free the peer that the next would name. */
static void *serve(void *argument)
{
    struct control *control = argument;
    pthread_setname_np(pthread_self(), "imux-control");
    for (;;) {
        struct epoll_event event;
        int64_t due = do_timed_work(control, clock_now());
        if (epoll_wait(control->epoll, &event, 1, clock_ms_until(due)) != 1)
            continue;
        enum source_kind *source = event.data.ptr;
        switch (*source) {
        case SOURCE_LISTENER:
            connections_accept(control);
            break;
        case SOURCE_SIGNALS:
            handle_signal(control);
            break;
        case SOURCE_TIMER:
            engine_tick(control->engine);
            break;
        case SOURCE_SOCKET:
            connections_read(control, CONTAINER_OF(source, struct peer, socket_source));
            break;
        case SOURCE_PROCESS:
            connections_close(control, CONTAINER_OF(source, struct peer, process_source), true);
            break;
        case SOURCE_STOP:
            return NULL;
        }
    }
}

imux_status control_start(struct control *control, imux_error *error)
{
    static const enum source_kind of_signals = SOURCE_SIGNALS, of_timer = SOURCE_TIMER, of_stop = SOURCE_STOP;
    sigset_t signals = signals_of_broker();

    /* Where only the owner can open the socket, the kernel has already told it from other unmapped users. */
    control->overflow = control->config->is_shared ? credentials_find_overflow_ids()
                                                   : (struct overflow_ids){UNMAPPED_ID, UNMAPPED_ID};
    control->next_sweep = NEVER;
    control->epoll = epoll_create1(EPOLL_CLOEXEC);
    control->signals = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
    control->stop = eventfd(0, EFD_CLOEXEC);
    if (!connections_start_accepting(control) ||
        !control_add_source(control, control->signals, &of_signals) ||
        !control_add_source(control, control->engine->ticker.timer, &of_timer) ||
        !control_add_source(control, control->stop, &of_stop) ||
        (errno = pthread_create(&control->thread, NULL, serve, control)) != 0)
        return error_from_errno(error, "cannot start the control thread");
    control->is_running = true;
    return IMUX_OK;
}

void control_stop(struct control *control)
{
    if (control->is_running) {
        eventfd_write(control->stop, 1);
        pthread_join(control->thread, NULL);
    }
    connections_close_all(control);
    const int descriptors[] = {control->epoll, control->signals, control->stop};
    for (size_t i = 0; i < COUNT_OF(descriptors); i++)
        if (descriptors[i] >= 0)
            close(descriptors[i]);
}
