/*
 * Loading, reloading and unloading while the broker serves. A version is ready before it takes a request, and
 * a change that fails leaves everything as it was.
 */
#pragma once

#include <jansson.h>

#include "broker/models/tasks.h"

enum change_kind { CHANGE_LOAD, CHANGE_RELOAD, CHANGE_UNLOAD, CHANGE_KINDS };

/* How the transport is told the outcome. `send` takes the answer, which is NULL after a failure. */
struct change_reply {
    void (*send)(const struct change_reply *reply, json_t *answer, const imux_error *error);
    void *pipe;
    uint32_t request_id;
};

const char *change_name(enum change_kind kind);

/*
 * Queues an admin's command for the loader, with the lock held. After a success the reply is sent exactly
 * once: when the change has failed, or when the version that it replaced has ended its requests and is gone.
 */
imux_status change_submit(struct task_queue *queue, enum change_kind kind, json_t *command,
                          const struct change_reply *reply, imux_error *error);
