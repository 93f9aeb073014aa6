/* The broker's side of supervision: its threads say on the status page what they are doing. */
#pragma once

#include "shared/protocol/status_page.h"

/* Makes a thread that crashes say so on the page. Call it before anything else handles those signals. */
void thread_status_catch_crashes(struct status_page *page);

/* The calling thread starts on a model. It has set `requests`, and if there are any, the fields about them.
 */
void thread_status_begin(struct thread_status *thread, enum thread_task kind, const char *model,
                         int64_t hang_time, int64_t now);

static inline void thread_status_end(struct thread_status *thread)
{
    atomic_store_explicit(&thread->since, 0, memory_order_relaxed);
}

bool is_crash_signal(int signal);
