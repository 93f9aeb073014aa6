/* The broker's private record of one connection, and of its requests. core.h says when each changes. */
#pragma once

#include <sys/socket.h>

#include "broker/core/class.h"
#include "broker/core/identity.h"
#include "broker/core/outputs.h"
#include "broker/core/sequencer.h"
#include "broker/resources/host_arena.h"
#include "broker/resources/region.h"
#include "broker/scheduler/scheduler.h"
#include "shared/protocol/status_page.h"

/* An input that waits for another request's output. */
struct link {
    struct list link; /* in that request's `dependents` */
    struct request *request;
    uint32_t input;
    const char *output;
};

/* An input that lies in lent memory. */
struct loan_use {
    const struct region *region;
    const char *input;
};

/* Sized for the limits; only the first pages of the slots in use are ever touched. */
struct request {
    struct client *client; /* NULL while the slot is free */
    struct list link;      /* in its client's `unfinished` */
    struct job job;
    uint64_t number; /* the sequencer's */
    uint32_t slot;
    uint32_t latest_only;
    bool has_succeeded;
    imux_status failure; /* if it has not */
    int64_t admitted, deadline;
    struct wire_completion_stats stats;
    struct list timer_link; /* in the core's `deadlines`, `stopping` or `failed` */
    struct list dependents;
    uint32_t link_count, unresolved, loan_count;
    uint32_t wanted[IMUX_MAX_TENSORS];
    imux_tensor inputs[IMUX_MAX_TENSORS];
    struct link links[IMUX_MAX_TENSORS];
    struct loan_use loans[IMUX_MAX_TENSORS];
};

static inline struct request *request_of(const struct work *work)
{
    return CONTAINER_OF(work, struct request, job.work);
}

enum notice_kind { NOTICE_END_NAP = 1, NOTICE_WAKE = 2, NOTICE_FAREWELL = 4 };

struct client {
    struct wire_shm_header *shm;
    struct ring_consumer ring;
    struct watched *watch; /* its entry, while it is watched */
    int64_t last_active;
    bool is_hot; /* its last request came soon enough for watching to pay */

    uint64_t next_record;
    uint64_t completions;
    struct sequencer sequencer;
    struct account account;
    struct list unfinished;   /* in the order of admission */
    struct request *requests; /* one for each slot of the window */
    struct sender sender;     /* what stands for its process in the ledger of crashes */
    struct request_stats stats;
    int64_t last_out_of_memory, last_quarantined; /* when a request failed so */

    struct list notice_link;
    unsigned notices;             /* what it is listed for */
    int socket;                   /* the control socket, which it owns */
    atomic_int notices_under_way; /* threads that use `socket` outside the lock */
    bool is_held;                 /* by the transport */
    bool has_ended;
    bool may_map_lease;  /* its process may still have the device arena open */
    bool is_half_closed; /* it ended with that open, and may yet say that it has closed it */
    imux_error close_reason;

    uint64_t id;
    struct ucred credentials;
    struct identity identity; /* which it owns */
    uint32_t errands;
    char name[IMUX_MAX_NAME + 1];
    struct list link; /* in the core's `clients`, then in its `retired` */
    struct client_class *class;
    struct host_arena arena;
    struct pins pins;
    struct list pinning_link; /* in the core's `pinning` */
    struct device_arena *lease;
    struct region *loans[WIRE_MAX_LOANS]; /* by id, less 1 */
    size_t lent_bytes;
    struct outputs outputs;
    char linked_completion[WIRE_MAX_RECORD]; /* a private copy, while a link is resolved */
};

/* On success it owns `socket`, and the caller passes `*arena_file` on and closes it. */
imux_status client_create(struct client_class *class, int socket, const struct ucred *credentials,
                          const char *name, struct client **created, int *arena_file, imux_error *error);

/* Slow if the client touched much memory. It does not give the lease back. */
void client_destroy(struct client *client);

/* Gives the client a device arena, unless it has one. */
imux_status client_lease(struct client *client, imux_error *error);

/* The same, for a client that is going to open it. */
imux_status client_export_lease(struct client *client, struct wire_lease *lease, imux_error *error);

/* Turns an input's offset in an arena into its `data`. */
imux_status client_locate(const struct client *client, imux_tensor *tensor, uint64_t offset,
                          imux_error *error);

/* Gives these notices. It never blocks, and needs no lock. */
void client_notify(struct client *client, unsigned kinds);
