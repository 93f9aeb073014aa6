/* The broker's state and counters in POSIX shared memory, readable even while it does not answer. */
#pragma once

#include <stdatomic.h>

#include "shared/protocol/socket_path.h"
#include "shared/util/util.h"

enum { STATUS_PAGE_VERSION = 2, STATUS_PAGE_NAME_SIZE = 32, STATUS_PAGE_CRASHES = 4 };

enum broker_state {
    BROKER_INITIALIZATION,
    BROKER_OPERATIONAL,
    BROKER_DRAINING,
    BROKER_CLOSED,
    BROKER_FAILED,
    BROKER_RESTARTING /* the supervisor's, between two brokers */
};

enum activity_kind {
    ACTIVITY_RUNNING,
    ACTIVITY_LOADING,
    ACTIVITY_UNLOADING,
    ACTIVITY_UPDATING,
    ACTIVITY_LOADING_ON_DEMAND
};

/* Who asked for something. Either is 0 if unknown. */
struct sender {
    uint64_t process; /* about the time at which it first connected */
    uint64_t program; /* the same for the clients of one user that have one name */
};

/* What one thread is doing with a model. */
struct thread_status {
    _Alignas(2 * CACHE_LINE) _Atomic int64_t since; /* 0 while it does nothing; then the rest is stale */
    uint32_t kind;
    _Atomic bool has_faulted; /* it crashed or hung */
    uint32_t requests;        /* an update is one, and a load none */
    int32_t pid;              /* like the next two, of the first request */
    struct sender sender;
    uint64_t fingerprint;
    int64_t hang_time; /* 0 for no limit */
    char model[IMUX_MAX_NAME + 1];
};

enum { MAX_UPDATERS = 8 };

/* Whose status is where. THREAD_INLINE is the one of nng's threads that runs a job itself. */
enum {
    THREAD_LOADER,
    THREAD_FIRST_UPDATER,
    THREAD_INLINE = THREAD_FIRST_UPDATER + MAX_UPDATERS,
    THREAD_FIRST_WORKER,
    STATUS_PAGE_THREADS = THREAD_FIRST_WORKER + 256
};

enum endpoint_file { ENDPOINT_LOCK, ENDPOINT_CONTROL, ENDPOINT_NNG, ENDPOINT_FILES };

struct crash_report {
    int64_t time;
    char text[IMUX_MAX_MESSAGE + 1];
};

/* Only the broker and its supervisor write it. Times are on the monotonic clock. */
struct status_page {
    uint32_t version;
    int32_t supervisor_pid; /* 0 if there is none */
    _Atomic bool has_served, is_told_to_stop;
    _Atomic uint64_t inodes[ENDPOINT_FILES]; /* of the files that this daemon has made */
    _Atomic uint64_t restarts;
    struct crash_report crashes[STATUS_PAGE_CRASHES]; /* a ring: the latest is at `restarts` - 1 */

    /* The rest is about the present broker. */
    int32_t pid;
    int64_t started;
    _Atomic uint64_t heartbeat;
    _Atomic bool was_signalled; /* by another process, with a signal that looks like a crash */
    _Atomic uint32_t state;
    _Atomic uint64_t clients;
    _Atomic uint64_t by_ring, by_nng; /* requests admitted */
    _Atomic uint64_t succeeded, failed;
    struct thread_status threads[STATUS_PAGE_THREADS];
};

/* Writers hold the broker's lock, so a count needs no atomic addition. */
static inline void status_page_add(_Atomic uint64_t *counter, int64_t amount)
{
    uint64_t value = atomic_load_explicit(counter, memory_order_relaxed);
    atomic_store_explicit(counter, value + (uint64_t)amount, memory_order_relaxed);
}

const char *broker_state_name(enum broker_state state);

/* "running", "loading", "unloading" or "updating". */
const char *activity_kind_name(enum activity_kind kind);

/* Forgets the last broker, for the next. */
void status_page_reset(struct status_page *page);

/* Creates a page under a random name, which it writes into the locked file, and removes a dead broker's. */
imux_status status_page_create(int lock_file, struct status_page **page, imux_error *error);
void status_page_unlink(int lock_file);

/* Writes the page's name into a lock file that takes the place of the first. */
imux_status status_page_move(int from_lock_file, int to_lock_file, imux_error *error);

/* Maps, read-only, the page of the broker that is alive at `paths`; IMUX_UNAVAILABLE if none is. */
imux_status status_page_open(const struct socket_paths *paths, const struct status_page **page,
                             imux_error *error);
void status_page_close(const struct status_page *page);
