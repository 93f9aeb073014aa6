/*
 * What a user's imux_client is inside. One lock guards it and all that hangs from it: its connections, their
 * buffers, and its pending requests. Unless a function says otherwise, it is called with that lock held.
 */
#pragma once

#include <pthread.h>

#include "client/infermux.h"
#include "shared/protocol/socket_path.h"
#include "shared/protocol/spinner.h"
#include "shared/protocol/wire.h"
#include "shared/util/list.h"

/* Memory that grows when it must and is kept, so that steady use allocates nothing. */
struct dynamic_array {
    void *bytes;
    size_t capacity;
};

struct imux_client {
    pthread_mutex_t lock;
    struct connection *connection; /* the newest; once it has ended, another may replace it at any unlock */
    struct list connections;       /* that one, and older ones that something still points into */
    int64_t last_seen_alive;       /* when the connection was last known to be alive */
    bool is_connecting;
    bool got_retry; /* the last attempt found a broker, which said to try again */
    uint32_t
        staging_threads; /* threads that hold room in an arena for a request that they have not sent yet */
    uint64_t endings;    /* of requests */
    size_t references;   /* the user, each connection, and each result that the user holds */

    struct list ready; /* finished pending requests of imux_submit, in the order of delivery */
    uint32_t uncollected;
    struct list spare_requests, spare_buffers;
    struct dynamic_array requests; /* a pointer to each that was ever made, by its index */
    uint32_t request_count;

    struct list waiters; /* threads that sleep while another one, the leader, waits on the broker */
    bool has_leader;
    struct spinner spinner; /* the leader's, like `spin_time` */
    int64_t spin_time, last_wait, last_wait_end;
    atomic_bool cores_are_needed; /* by the last result's run; the leader reads it without the lock */

    int event_loop; /* the descriptor given out: an epoll of the control socket and `event`, or -1 */
    int event;
    bool event_is_set;
    int polled; /* the control socket in `event_loop`, or -1 */

    bool is_calling; /* a thread is between a call and its reply */
    pthread_cond_t call_ended;

    struct list link; /* among all of the process's clients, for the fork handlers */
    struct socket_paths paths;
    struct wire_hello hello;
    int connect_timeout_ms;
    bool (*interrupted)(void *user);
    void *user;
};

bool client_is_connected(const imux_client *client);

/* Reconnects if the connection has ended or is a parent's. It may let go of the lock meanwhile. */
imux_status client_connect_again(imux_client *client, int timeout_ms, imux_error *error);

/* Takes the lock, and does that. On failure the lock is not held. */
imux_status client_enter(imux_client *client, int timeout_ms, imux_error *error);

/* Likewise, for a call that needs no broker: it reconnects only in a forked child. */
imux_status client_enter_offline(imux_client *client, int timeout_ms, imux_error *error);

/* Makes a connection that has just been opened the current one. */
void client_adopt(imux_client *client, struct connection *connection);

/* Abandons the current connection and its requests. */
void client_drop_connection(imux_client *client);

/* Releases the lock, and frees the client if nothing refers to it any more. */
void client_leave(imux_client *client);

/* Asks the user's callback, if any, without the lock. */
imux_status client_check_interruption(imux_client *client, imux_error *error);

/* When to give up one attempt at what may be repeated, so as to check for an interruption. */
int64_t client_attempt_deadline(const imux_client *client, int64_t deadline);

/* A timeout of 0 means one attempt, which does take time. */
int64_t client_handshake_deadline(int timeout_ms);

/* Aborts, as free does after a double free: going on would corrupt other tensors. */
_Noreturn void client_abort_on_misuse(const char *message);

/* A missing argument; needs no lock. */
#define REQUIRE(pointer)                                                                                     \
    do {                                                                                                     \
        if (!(pointer))                                                                                      \
            return error_set(error, IMUX_INVALID_ARGUMENT, "%s: " #pointer " is NULL", __func__);            \
    } while (0)
