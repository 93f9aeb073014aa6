/* The broker's side of supervision: its threads say on the status page what they are doing. */
#pragma once

#include "broker/core/client.h"

/* Makes a thread that crashes say so on the page. Call it before anything else handles those signals. */
void thread_status_catch_crashes(struct status_page *page);

/* Says who would be to blame for a crash in the next task: `count` requests, the first from this client. */
void thread_status_set_sender(struct thread_status *thread, const struct client *first, size_t count,
                              uint64_t fingerprint);

/* The calling thread starts on a model. */
void thread_status_begin(struct thread_status *thread, enum activity_kind kind, const char *model,
                         int64_t hang_time, int64_t now);

static inline void thread_status_end(struct thread_status *thread)
{
    atomic_store_explicit(&thread->since, 0, memory_order_relaxed);
}

/* Stops the calling thread's clock, if it has one that is running. Pass the result to the next. */
int64_t thread_status_pause(void);
void thread_status_resume(int64_t elapsed);

bool is_crash_signal(int signal);
