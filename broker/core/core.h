/*
 * The broker's state machine: clients, windows and queues. It starts no thread, makes no system call and is
 * told the time. The engine's lock guards it; what must happen outside is left in `notices` and `retired`.
 *
 * Every request ends in core_finish, and every client in core_end_client. A client is retired once it has
 * ended, its last job has finished and the transport has let go of it.
 */
#pragma once

#include "broker/core/poll_set.h"
#include "shared/protocol/status_page.h"

struct core {
    enum broker_state state;
    struct status_page *page;
    struct scheduler scheduler;
    struct client_class *classes;
    size_t class_count;
    struct list clients;
    uint64_t clients_ever;
    uint64_t unfinished; /* requests */

    struct list deadlines; /* requests, the soonest first */
    struct list stopping;  /* aborted requests that are still running */

    int64_t spin; /* how long the rings are watched; with 0 they never are */
    int64_t last_active, last_sweep, last_scan;
    uint64_t admitted_since_sweep;

    struct list notices; /* clients to wake, or to bid farewell */
    struct list pinning; /* clients that have more of their arenas to pin */
    struct list retired; /* clients to destroy */

    struct poll_set watched;
    _Alignas(CACHE_LINE) char record[RING_CAPACITY]; /* the private copy of a ring's record */
};

/* `core` starts zeroed. */
void core_init(struct core *core, struct status_page *page, int64_t spin, int64_t now);
void core_set_state(struct core *core, enum broker_state state);

/* IMUX_UNAVAILABLE unless the broker takes new work. */
imux_status core_require_operational(const struct core *core, imux_error *error);

/* Finds the class, "" being the first, and checks that it has room. */
imux_status core_find_room(const struct core *core, const char *class_name, struct client_class **class,
                           imux_error *error);

/* The transport holds the client until core_let_go. */
void core_add_client(struct core *core, struct client *client, int64_t now);
void core_let_go(struct core *core, struct client *client);

/* A version of a model that no request refers to is about to be destroyed. */
void core_forget_queue(struct core *core, const struct version_queue *queue);

/* A retired client of this class has been destroyed. */
void core_free_room(struct core *core, struct client_class *class);

/* Drops its waiting requests and interrupts its running ones. Only the first call counts. */
void core_end_client(struct core *core, struct client *client, const imux_error *reason);

/* Takes on a bound request: it waits for its links, if any, and then for its turn. */
void core_accept(struct core *core, struct request *request, uint64_t deadline_us, int64_t now);

/* Ends a request that has not started, and otherwise stops it unless others share its run. */
void core_abort(struct core *core, struct request *request, imux_status reason);

/* Aborts the requests whose deadlines have passed. */
void core_expire(struct core *core, int64_t now);

/* Aborts the requests that have run for longer than their models may. */
void core_abort_overdue(struct core *core, int64_t now);

/* Repeats the interruptions, since one that comes just as a run starts is lost. */
void core_keep_stopping(struct core *core);

/* The request's completion is written; this passes it down its chain, and delivers it when its turn comes. */
void core_finish(struct core *core, struct request *request);
