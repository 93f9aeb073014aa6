/*
 * What a user's imux_client is inside. One lock guards it and all that hangs from it: its connections, their
 * buffers, and its pending requests. Unless a function says otherwise, it is called with that lock held.
 * No thread waits for the GPU while it holds the lock.
 */
#pragma once

#include <pthread.h>

#include "client/descriptor.h"
#include "client/infermux.h"
#include "client/polling.h"
#include "client/room.h"
#include "shared/protocol/socket_path.h"
#include "shared/protocol/wire.h"
#include "shared/util/dynamic_array.h"
#include "shared/util/list.h"

struct imux_client {
    pthread_mutex_t lock;
    struct connection *connection; /* the newest; once it has ended, another may replace it at any unlock */
    struct list connections;       /* that one, and older ones that something still points into */
    int64_t last_seen_alive;       /* when the connection was last known to be alive */
    bool needs_teardown;           /* one of the older ones may be waiting for teardown_run */
    bool is_connecting;
    bool got_retry; /* the last attempt found a broker, which said to try again */

    size_t references; /* the user, each connection, and each result that the user holds */

    struct list ready; /* finished requests of imux_submit, in the order of delivery */
    struct list spare_requests, spare_buffers;
    struct dynamic_array requests; /* a pointer to each that was ever made, by its index */
    uint32_t request_count;
    uint32_t uncollected; /* results of imux_submit, whether ready or still to come */

    struct room room;

    /* The room event. Waiting for room is waiting for `progress` to change. */
    _Atomic uint64_t progress; /* imux_progress reads it without the lock */
    uint64_t refusals;         /* of requests, for lack of room */
    bool room_is_wanted;       /* one has been refused since `progress` last changed */
    bool has_room_event;       /* it changed while room was wanted; this keeps the descriptor readable */

    struct list waiters;         /* threads that sleep while another one, the leader, waits on the broker */
    const struct waiter *leader; /* or NULL */
    struct poller poller;
    struct descriptor descriptor;

    bool is_calling; /* a thread is between a call and its reply */
    pthread_cond_t call_ended;

    struct list link; /* among all of the process's clients, for the fork handlers */
    struct socket_paths paths;
    struct wire_hello hello;
    int connect_timeout_ms;
    bool (*interrupted)(void *user);
    void *user;
};

/* Counts something that may have made room. It wakes nobody: see waiting_announce_room. */
static inline void client_note_progress(imux_client *client)
{
    uint64_t progress = atomic_load_explicit(&client->progress, memory_order_relaxed);
    atomic_store_explicit(&client->progress, progress + 1, memory_order_relaxed);
    client->has_room_event |= client->room_is_wanted;
    client->room_is_wanted = false;
}

/* A waiter whose turn has not come lets progress go by without another attempt. */
static inline bool client_wants_room(const imux_client *client)
{
    return client->room_is_wanted || client->room.waiter_count > 0;
}

static inline void client_note_refusal(imux_client *client)
{
    client->refusals++;
    client->room_is_wanted = true;
}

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
