#include "broker/transport/signals.h"

#include "shared/util/clock.h"

sigset_t signals_that_stop(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    /* A signal that is waited for arrives even if it is ignored, as under nohup. */
    struct sigaction on_hang_up;
    if (sigaction(SIGHUP, NULL, &on_hang_up) == 0 && on_hang_up.sa_handler != SIG_IGN)
        sigaddset(&signals, SIGHUP);
    return signals;
}

sigset_t signals_of_broker(void)
{
    sigset_t signals = signals_that_stop();
    sigaddset(&signals, PING_SIGNAL);
    return signals;
}

void signals_block(void)
{
    sigset_t signals = signals_of_broker();
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    signal(SIGPIPE, SIG_IGN);
}

bool stop_signals_add(struct stop_signals *signals, int signal, int64_t now)
{
    if (signal == signals->last && now - signals->time < 100 * MILLISECOND)
        return false;
    *signals = (struct stop_signals){signals->count + 1, signal, now};
    return true;
}
