/* The broker's side of supervision: its threads say on the status page what they are doing. */
#pragma once

#include "shared/protocol/status_page.h"

/* Makes a thread that crashes say so on the page. Call it before anything else handles those signals. */
void activity_catch_crashes(struct status_page *page);

/* The calling thread starts on a model. It has set `requests`, and if there are any, the fields about them.
 */
void activity_begin(struct activity *activity, enum activity_kind kind, const char *model, int64_t hang_time,
                    int64_t now);

static inline void activity_end(struct activity *activity)
{
    atomic_store_explicit(&activity->since, 0, memory_order_relaxed);
}

bool activity_is_crash_signal(int signal);
