/* References that last until one of the user's CUDA streams has passed an event. */
#pragma once

#include "client/connection.h"

/* Drops the references whose events have passed. */
void stream_holds_collect(struct connection *connection);

/* Waits for the oldest, and drops it. False if there is none. */
bool stream_holds_wait_oldest(struct connection *connection);

/* Waits for them all, and frees their events. In a forked child it only drops them. */
void stream_holds_end(struct connection *connection);
