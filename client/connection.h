/* One connection in one process: its sockets, its arenas, and the numbered records that it sends. */
#pragma once

#include "client/channel.h"
#include "client/client.h"
#include "client/device.h"
#include "shared/protocol/ranges.h"

struct arena {
    char *base; /* NULL for a device arena that is not open */
    struct wire_arena layout;
    struct ranges inputs;
    size_t buffer_count;
    size_t unsent_release_bytes;
};

struct slot {
    struct pending_request *pending; /* NULL while it is free */
    uint32_t next_free;
};

/* It outlives its client's interest in it for as long as a buffer points into its arenas. */
struct connection {
    /* What every request touches comes first, to share a page. */
    imux_client *client;
    bool is_current, is_inherited;
    bool is_lost; /* it has ended, and not by imux_close */
    struct channel channel;
    struct arena arenas[2]; /* by imux_memory */
    struct wire_shm_header *shm;
    struct ring_producer ring;
    uint64_t next_record;
    uint64_t completions;

    uint32_t window;
    uint32_t
        free_slot; /* the head of a chain, or `window`. The last to be freed is used first, being warm. */
    struct slot *slots;
    struct list in_flight; /* pending requests, in the order of their submission */

    uint32_t pins;      /* threads that use it without the lock */
    size_t unconfirmed; /* what nng records have taken of the socket since it was last seen to have room */
    size_t unannounced_bytes; /* of host memory that has been freed since the broker was last sent a record */
    struct list stream_holds, spare_holds;

    imux_error end; /* IMUX_OK while it lasts */
    uint32_t release_count;
    uint32_t releases[WIRE_MAX_RELEASES];
    char record[WIRE_MAX_RECORD];

    struct list link; /* in its client's `connections` */
    int arena_file;
    struct device_context device;
    bool device_close_failed; /* so the device arena may still be mapped */
    imux_error device_error;  /* why the device arena can never be opened */
};

/* One attempt to connect. It lets go of the lock meanwhile. The caller makes the connection current. */
imux_status connection_open(imux_client *client, int64_t deadline, struct connection **opened,
                            imux_error *error);

/*
 * Gives back whatever it no longer needs, up to itself. Call it after clearing `is_current` or a buffer. It
 * never lets go of the lock, so it leaves what would wait for the GPU to teardown.c.
 */
void connection_trim(struct connection *connection);

/* Whether it is retired and unpinned, and has stream holds or an unused device arena left. */
bool connection_needs_teardown(const struct connection *connection);

/* Keeps the current connection, and its sockets, through unlocks. Unpinning may free it. */
struct connection *connection_pin(imux_client *client);
void connection_unpin(struct connection *connection);

/* In a forked child: closes the parent's sockets, and makes writes to the arena private. */
void connection_disown(struct connection *connection);

/* Starts a record with its number and the waiting releases. Send it before letting go of the lock. */
struct wire_writer connection_begin_record(struct connection *connection, enum wire_type type);

/* A failure hangs up, so whoever next reads the control socket ends the connection. */
void connection_send(struct connection *connection, const struct wire_writer *record);

/* Tells the broker, now or with the next submission, that an output is no longer used. */
void connection_release_output(struct connection *connection, imux_memory memory, uint32_t id, size_t size);

void connection_flush_releases(struct connection *connection);

/* The user has freed an input. If it is large, this has an idle broker sweep again, and so give its pages
 * back. */
void connection_note_freed_input(struct connection *connection, size_t size);

/* Whether so much has gone over nng that the socket may be filling, as it does when the broker is stopped. */
bool connection_is_congested(const struct connection *connection);

/* Waits, without the lock, until a request can be sent without blocking. */
imux_status connection_await_room(imux_client *client, int64_t deadline, imux_error *error);

/* Asks the broker to end the request in this slot. */
void connection_cancel(struct connection *connection, uint32_t slot);

static inline bool connection_has_events(const struct connection *connection)
{
    return !list_is_empty(&connection->stream_holds) || !list_is_empty(&connection->spare_holds);
}

/* The entry of the completion ring that the next completion will take. */
static inline _Atomic uint64_t *connection_next_entry(const struct connection *connection)
{
    return &connection->shm->completions[connection->completions % connection->window];
}

/* Sets one of the shm header's times, but seldom: the broker reads its cache line for each completion. */
void connection_note_time(_Atomic int64_t *time);

static inline bool client_has_own_connection(const imux_client *client)
{
    return client->connection && !client->connection->is_inherited;
}

static inline bool client_is_connected(const imux_client *client)
{
    return client_has_own_connection(client) && client->connection->end.status == IMUX_OK;
}
