#include "broker/engine/thread_status.h"

#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "shared/util/clock.h"
#include "shared/util/util.h"

static const int crash_signals[] = {SIGSEGV, SIGFPE, SIGILL, SIGBUS, SIGABRT, SIGTRAP};

static struct sigaction previous_actions[NSIG];
static struct status_page *status_page;
static _Thread_local struct thread_status *own_status;

/* A thread that has overflowed its stack needs another for the handler. Only a crash touches these pages. */
static char signal_stacks[STATUS_PAGE_THREADS][64 * KIB];

/* A faulting instruction runs again, into the action that was there before ours. */
static void on_crash(int signal, siginfo_t *info, void *context)
{
    (void)context;
    bool is_fault = info->si_code > 0;
    if (!is_fault && info->si_pid != getpid())
        status_page->was_signalled = true;
    else if (own_status && own_status->since)
        own_status->has_faulted = true;
    sigaction(signal, &previous_actions[signal], NULL);
    if (!is_fault || signal == SIGTRAP)
        raise(signal);
}

void thread_status_catch_crashes(struct status_page *page)
{
    struct sigaction action = {.sa_sigaction = on_crash, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    status_page = page;
    for (size_t i = 0; i < COUNT_OF(crash_signals); i++)
        sigaction(crash_signals[i], &action, &previous_actions[crash_signals[i]]);
}

void thread_status_set_sender(struct thread_status *thread, const struct client *first, size_t count,
                              uint64_t fingerprint)
{
    thread->requests = (uint32_t)count;
    thread->pid = first->credentials.pid;
    thread->sender = first->sender;
    thread->fingerprint = fingerprint;
}

/* A sanitizer gives each thread a stack of its own, which it expects to find again. */
static void set_signal_stack(const struct thread_status *thread)
{
    stack_t current;
    if (status_page && sigaltstack(NULL, &current) == 0 && current.ss_flags & SS_DISABLE)
        sigaltstack(&(stack_t){.ss_sp = signal_stacks[thread - status_page->threads],
                               .ss_size = sizeof *signal_stacks},
                    NULL);
}

void thread_status_begin(struct thread_status *thread, enum activity_kind kind, const char *model,
                         int64_t hang_time, int64_t now)
{
    if (!own_status)
        set_signal_stack(thread);
    own_status = thread;
    thread->kind = kind;
    thread->hang_time = hang_time;
    strcpy(thread->model, model); /* NOLINT: a model's name fits. */
    atomic_store_explicit(&thread->since, now, memory_order_release);
}

int64_t thread_status_pause(void)
{
    int64_t since = own_status ? atomic_exchange(&own_status->since, 0) : 0;
    return since ? clock_now() - since : NEVER;
}

void thread_status_resume(int64_t elapsed)
{
    if (elapsed != NEVER)
        own_status->since = clock_now() - elapsed;
}

bool is_crash_signal(int signal)
{
    for (size_t i = 0; i < COUNT_OF(crash_signals); i++)
        if (signal == crash_signals[i])
            return true;
    return false;
}
