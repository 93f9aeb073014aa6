/* What an admin asks for: a report, something to do at once, or a change of models. docs/admin.md lists them.
 */
#pragma once

#include "broker/admin/admin.h"

enum change_kind { CHANGE_LOAD, CHANGE_RELOAD, CHANGE_UNLOAD };

/* A command that waits for the loader. */
struct change {
    struct list link; /* in the engine's `changes` */
    enum change_kind kind;
    json_t *command;  /* owns the next two */
    const char *name; /* NULL for a load */
    json_t *settings; /* NULL for an unload */

    /* The transport's. It takes the answer, which is NULL after a failure. */
    void (*reply)(const struct change *change, json_t *answer, const imux_error *error);
    void *lane, *message;
};

/*
 * With the lock held. `text` is a report's name or a JSON object. It gives either an `*answer`, or a
 * `*change` that is queued, whose last three fields the caller sets before it lets go of the lock.
 */
imux_status commands_run(const struct admin *admin, const char *text, struct answer *answer,
                         struct change **change, imux_error *error);

/* Replies to an unlisted change, and frees it. */
void change_finish(struct change *change, json_t *answer, const imux_error *error);

const char *change_name(enum change_kind kind);
