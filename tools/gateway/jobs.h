/*
 * Work that the event loop must not wait for. Each job has a thread of its own, so that the kernel shares the
 * cores among them and a small one never queues behind a large one. The limit on connections bounds them.
 */
#pragma once

#include "shared/util/error.h"
#include "shared/util/list.h"

struct job {
    void (*work)(struct job *job); /* in the job's thread */
    void (*done)(struct job *job); /* in the loop's */
    bool is_heavy;                 /* it keeps a core busy, and so gives way to the loop */
    struct list link;
};

/* `*descriptor` is readable when jobs_collect has something to do. */
imux_status jobs_open(int *descriptor, imux_error *error);

imux_status jobs_start(struct job *job, imux_error *error);
void jobs_collect(void);
bool jobs_are_idle(void);
