/*
 * The broker's state machine: clients, windows and queues. It starts no thread, waits for nothing, calls
 * no back end and is told the time. The engine's lock guards it, and the engine does what it lists in
 * `effects`.
 *
 * Every request ends in core_finish, exactly once, and every client in core_end_client. A client is destroyed
 * once it has ended, its last request has finished and the transport has released it.
 */
#pragma once

#include "broker/core/poll_set.h"
#include "broker/core/request.h"

/* What must happen outside the core. */
struct core_effects {
    struct list to_wake;    /* clients */
    struct list to_pin;     /* clients that have more of their arenas to pin */
    struct list to_destroy; /* clients */
    bool has_used_memory;   /* since the last sweep, which clears it */
    bool must_interrupt;    /* a run may have no request left that wants it: see `aborted` */
    /* A model or room is wanted or has come, or a version, a paused queue or a stopping broker has no work.
     */
    bool models_changed;
};

struct core {
    enum broker_state state;
    struct status_page *page;
    struct scheduler scheduler;
    struct client_class *classes;
    size_t class_count;
    struct list clients;
    uint64_t clients_ever, wants_ever;
    uint64_t unfinished;   /* requests */
    struct list deadlines; /* requests, the soonest first */
    struct list aborted;   /* requests that are still running */
    struct core_effects effects;
    struct model_table models;
    struct poll_set polled;
    _Alignas(CACHE_LINE) char record[RING_CAPACITY]; /* the private copy of a ring's record */
};

/* `core` starts zeroed. */
void core_init(struct core *core, struct status_page *page);
void core_set_state(struct core *core, enum broker_state state);

/* Gives IMUX_UNAVAILABLE unless the broker takes new work. */
imux_status core_require_operational(const struct core *core, imux_error *error);

/* Clients */

/* Finds the class, "" being the first, and checks that it has room. */
imux_status core_find_room(const struct core *core, const char *class_name, struct client_class **class,
                           imux_error *error);

/* The transport holds the client until core_release_client. */
void core_add_client(struct core *core, struct client *client, int64_t now);
void core_release_client(struct core *core, struct client *client);

/* Drops its waiting requests and aborts its running ones. Only the first call counts. */
void core_end_client(struct core *core, struct client *client, const imux_error *reason);

/* A client of this class has been destroyed. */
void core_free_room(struct core *core, struct client_class *class);

/* A version that no request refers to is about to be destroyed. */
void core_forget_version(struct core *core, const struct model_version *version);

/* Has the loader load a model. It fails if that has only just failed, so that a broken one is not tried in a
 * loop. */
imux_status core_want_model(struct core *core, struct model *model, int64_t now, imux_error *error);

/* Requests */

/* Takes on a request, which waits for its links and its model, if need be, and then for the scheduler. */
void core_accept(struct core *core, struct request *request, uint64_t deadline_us, int64_t now);

/* The model has a new current version, which is loaded. Its deferred requests move there. */
void core_resume_deferred(struct core *core, struct model *model);

void core_fail_deferred(struct core *core, struct model *model, const imux_error *reason);

/* Ends a request that has not started. One that is running is marked, and ends with its batch. */
void core_abort(struct core *core, struct request *request, imux_status reason);

/* Aborts the requests whose deadlines have passed. */
void core_expire(struct core *core, int64_t now);

/* Aborts the requests that have run for longer than their models' hang_seconds. */
void core_abort_overdue(struct core *core, int64_t now);

/* Ends the requests of a batch that has run, whose completions are written. Returns how many succeeded. */
size_t core_finish_batch(struct core *core, struct batch *batch, int64_t now);

/* The request's completion is written. This passes it down its chain, and delivers it in its order. */
void core_finish(struct core *core, struct request *request);
