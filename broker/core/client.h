/* The broker's private record of one connection. Its parts are grouped by who may change them. */
#pragma once

#include <sys/socket.h>

#include "broker/core/class.h"
#include "broker/core/identity.h"
#include "broker/core/outputs.h"
#include "broker/core/sequencer.h"
#include "broker/resources/pins.h"
#include "broker/resources/region.h"
#include "broker/scheduler/scheduler.h"
#include "shared/protocol/status_page.h"

/* Where its numbered records come in. */
struct client_intake {
    struct ring_consumer ring;
    uint64_t next_record;
    struct poll_entry *polled; /* NULL unless its ring is in the poll set */
    int64_t last_active;       /* the polling policy's, like the next */
    bool is_hot;               /* its last request came soon enough for polling to pay */
};

/* Its requests, from admission to delivery. */
struct client_window {
    struct request *requests; /* one for each slot */
    struct list unfinished;   /* in the order of admission */
    struct sequencer sequencer;
    uint64_t completions;
};

/* The memory that it has beyond its host arena. */
struct client_memory {
    struct device_arena *lease;
    bool may_map_lease; /* its process may still have the device arena open */
    size_t lent_bytes;
    struct list pinning_link;             /* in the core's `to_pin` */
    struct region *loans[WIRE_MAX_LOANS]; /* by id, less 1 */
};

/* What keeps it alive, and how it ended. */
struct client_lifetime {
    struct list link; /* in the core's `clients`, then in its `to_destroy` */
    bool is_held;     /* by the transport */
    uint32_t control_requests;
    bool is_being_swept;
    bool has_ended;
    bool is_half_closed; /* it ended with its device arena open, and may yet say that it has closed it */
    imux_error close_reason;
};

enum wakeup_kind { WAKEUP_FUTEX = 1, WAKEUP_SOCKET = 2, WAKEUP_CLOSE = 4 };

/* The wake-ups that the engine is to send once it has released its lock. */
struct client_wakeups {
    struct list link; /* in the core's `to_wake` */
    unsigned kinds;
};

struct client {
    /* These are set before the core hears of the client, and any thread may read them. */
    struct wire_shm_header *shm;
    struct client_class *class;
    struct host_arena arena;
    int socket; /* the control socket, which it owns */
    struct ucred credentials;
    struct identity identity; /* which it owns */
    struct sender sender;     /* what stands for its process in the crash history */

    /* The engine's lock guards these. */
    struct client_intake intake;
    struct client_window window;
    struct account account;
    struct client_wakeups wakeups;
    struct client_lifetime lifetime;
    struct client_memory memory;
    struct request_stats stats;
    int64_t last_out_of_memory, last_quarantined; /* when a request last failed with that status */
    uint64_t id;
    char name[IMUX_MAX_NAME + 1];
    char linked_completion[WIRE_MAX_RECORD]; /* a private copy, while a link is resolved */

    /* These do their own synchronization. */
    atomic_int wakeups_in_flight; /* threads that use `socket` outside the lock */
    struct pins pins;
    struct outputs outputs;
};

/* Gives the client a device arena, unless it has one. */
imux_status client_lease(struct client *client, imux_error *error);

/* The same, for a client that is going to open it. */
imux_status client_export_lease(struct client *client, struct wire_lease *lease, imux_error *error);

/* Turns an input's offset in an arena into its `data`. */
imux_status client_locate(struct client *client, imux_tensor *tensor, uint64_t offset, imux_error *error);
