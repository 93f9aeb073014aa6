/* Processes that run one job in step with their parent, and end with it. */
#pragma once

#include <sys/types.h>

#include "shared/abi/public_types.h"

enum { CREW_MAX_SIZE = 1000 };

struct crew_member {
    size_t index;
    pid_t pid;
    int channel;
};

struct crew {
    size_t size;
    struct crew_member members[CREW_MAX_SIZE];
    void *board; /* zeroed memory that the parent and the members share */
    size_t board_size;
};

/* Runs in each member, on a copy of the parent's memory. */
typedef imux_status crew_job(const struct crew_member *self, const void *context, void *board,
                             imux_error *error);

/* Returns once every member has paused or finished. Call crew_stop whatever it returns. */
imux_status crew_start(struct crew *crew, size_t size, size_t board_size, crew_job *job, const void *context,
                       imux_error *error);

/* Lets the paused members go on, until each pauses again or finishes. Gives the first member's failure. */
imux_status crew_advance(struct crew *crew, imux_error *error);

/* Ends the members, wherever they are, and frees the board. */
void crew_stop(struct crew *crew);

/* Called by a job: waits for the parent's next crew_advance. */
void crew_pause(const struct crew_member *self);
