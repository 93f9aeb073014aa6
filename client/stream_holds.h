/* References that last until one of the user's CUDA streams has passed an event. */
#pragma once

#include "client/connection.h"

/* Takes a reference that lasts until the work now queued on `stream` has run. */
imux_status stream_holds_add(imux_buffer *buffer, CUstream stream, imux_error *error);

/* Drops the references whose events have passed. */
void stream_holds_collect(struct connection *connection);

/* These two need a pinned connection, and let go of the lock while they wait. */

/* Like buffer_allocate, but waits for the streams if their references take up the room. */
imux_status stream_holds_allocate(struct connection *connection, imux_tensor *tensor, imux_error *error);

/* Waits for them all, and frees their events. In a forked child it only drops them. */
void stream_holds_end(struct connection *connection);
