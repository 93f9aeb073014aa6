/* Processes that run one job in step with their parent, and end with it. */
#pragma once

#include <sys/types.h>

#include "shared/abi/public_types.h"

enum { PROCESS_GROUP_MAX_SIZE = 1000 };

struct process_group_member {
    size_t index;
    pid_t pid;
    int channel;
};

struct process_group {
    size_t size;
    struct process_group_member members[PROCESS_GROUP_MAX_SIZE];
    void *shared; /* zeroed memory that the parent and the members share */
    size_t shared_size;
};

/* Runs in each member, on a copy of the parent's memory. */
typedef imux_status process_group_job(const struct process_group_member *self, const void *context,
                                      void *shared, imux_error *error);

/* Returns once every member has paused or finished. Call process_group_stop whatever it returns. */
imux_status process_group_start(struct process_group *group, size_t size, size_t shared_size,
                                process_group_job *job, const void *context, imux_error *error);

/* Lets the paused members go on, until each pauses again or finishes. Gives the first member's failure. */
imux_status process_group_advance(struct process_group *group, imux_error *error);

/* Ends the members, wherever they are, and frees the shared memory. */
void process_group_stop(struct process_group *group);

/* Called by a job: waits for the parent's next process_group_advance. */
void process_group_pause(const struct process_group_member *self);
