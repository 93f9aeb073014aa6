/* The two sockets to the broker, and the handshake that ties them together. It has no lock of its own. */
#pragma once

#include "shared/protocol/socket_path.h"
#include "shared/protocol/wire.h"

struct channel {
    int control, nng;
    uint32_t last_call;
    bool got_retry; /* the broker answered the hello with IMUX_UNAVAILABLE */
};

/* An answer of the broker's. Its reader stands after the outcome. */
struct reply {
    char *bytes; /* the caller frees them */
    struct wire_reader reader;
};

/*
 * One attempt. IMUX_UNAVAILABLE means that another may succeed. `*arena_file` is -1 for an admin, and
 * otherwise the caller's to close.
 */
imux_status channel_open(struct channel *channel, const struct socket_paths *paths,
                         const struct wire_hello *hello, int64_t deadline, struct wire_welcome *welcome,
                         int *arena_file, imux_error *error);

/* Sends a record that gets no reply. */
imux_status channel_send(const struct channel *channel, const void *record, size_t size, imux_error *error);

/* Sends a call. It refuses an argument that is too long for a name, or for an admin's command. */
imux_status channel_send_call(struct channel *channel, enum wire_type type, const void *argument, size_t size,
                              imux_error *error);

/* Waits for the reply to the last call. Its failure, unless IMUX_TIMEOUT, means that the channel is broken.
 */
imux_status channel_receive(const struct channel *channel, int64_t deadline, struct reply *reply,
                            imux_error *error);

/* Returns the status that the broker gave the call, and frees the reply unless that is IMUX_OK. */
imux_status reply_outcome(struct reply *reply, imux_error *error);

/* Discards one wake-up, or all, without waiting. IMUX_BROKER_LOST or IMUX_EVICTED, with the broker's reason,
 * once it has hung up. */
imux_status channel_read_wakeups(const struct channel *channel, bool drains, imux_error *error);

/* Hangs up, which wakes the threads that wait on it, and keeps the descriptors. */
void channel_shut(const struct channel *channel);

/* The same, except that the client can still say that it has closed its device arena. */
void channel_end(const struct channel *channel);

/* Closes the descriptors and no more, so a forked child leaves its parent's connection alone. May be
 * repeated. */
void channel_close(struct channel *channel);
