/*
 * Waiting for the broker, by the leader/followers pattern. One thread at a time, the leader, waits as
 * polling.c decides, and takes completions for all. Only it, or anyone while there is none, may read wake-ups
 * from that socket.
 */
#pragma once

#include "client/connection.h"

void waiting_init(imux_client *client);

typedef bool wait_condition(const imux_client *client, const void *context);

/*
 * Waits until `is_over` comes true, and lets go of the lock meanwhile. It fills in `error` for
 * IMUX_INTERRUPTED, and leaves IMUX_TIMEOUT for the caller to explain.
 */
imux_status waiting_until(imux_client *client, wait_condition *is_over, const void *context, int64_t deadline,
                          imux_error *error);

/* Tells whoever waits for room that some has been given back. A completion does that by itself. */
void waiting_announce_room(imux_client *client);

/* Call it when the user has polled and found no result. */
void waiting_clear_room_event(imux_client *client);

/* Takes the completions, and any hang-up, that are there now. */
void waiting_poll(imux_client *client);

/* Makes the descriptor, if there is one, readable only if it should be. Call it after collecting a result. */
void waiting_update_descriptor(imux_client *client);

/* Opens the descriptor, unless that is done. */
imux_status waiting_open_descriptor(imux_client *client, imux_error *error);

/* Turns the waiting threads, and the descriptor, to a new connection. */
void waiting_resume(imux_client *client);

/* Waits until the hang-up of a pinned connection, which has been shut, has been read. */
void waiting_for_end(const struct connection *connection);
