/* One runner, as the broker calls it: its process, its channel, and the memory that the channel takes. */
#pragma once

#include "broker/backends/runner/process.h"
#include "shared/protocol/page_map.h"
#include "shared/util/list.h"

/* Starts zeroed. One thread at a time uses it, apart from sweeps. */
struct runner {
    struct runner_process process;
    struct runner_channel channel;
    bool is_open;

    pthread_mutex_t lock; /* held through a call, since a sweep would erase the message */
    struct list link;
    size_t charged;      /* for the channel's pages */
    size_t in_use;       /* by the last call */
    int64_t last_needed; /* when a call last used half of those pages */
};

imux_status runner_start(struct runner *runner, const char *model, char *const *command, imux_error *error);

/* Accepts one that is not running. */
void runner_stop(struct runner *runner);

static inline bool runner_is_alive(const struct runner *runner)
{
    return runner->process.pid && !runner->process.has_exited;
}

/* Reads the tensors of a RUNNER_DONE from the channel. */
typedef imux_status runner_reply_reader(void *context, const struct runner_message *reply,
                                        struct runner_channel *channel, imux_error *error);

/*
 * Sends a message and waits for the answer, for at most `time_limit` unless that is 0. After IMUX_BROKER_LOST
 * and IMUX_DEADLINE_EXCEEDED the process is gone. `read_reply` may be NULL.
 */
imux_status runner_call(struct runner *runner, const struct runner_message *message, int64_t time_limit,
                        runner_reply_reader *read_reply, void *context, imux_error *error);

/* Gives back the pages of channels that have not needed them lately. Any thread may call it. */
void runner_sweep_all(struct sweep *sweep);
