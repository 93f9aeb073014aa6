/* Checks a user's request, puts its inputs where the broker can read them, and sends it as a record. */
#pragma once

#include "client/pending_request.h"

/*
 * On success the request is in flight, even if it is wrong. IMUX_WOULD_BLOCK means that earlier requests have
 * the window or the arena, and `*need` then says what it asked for. IMUX_BROKER_LOST means that nothing was
 * sent. It may let go of the lock, to copy.
 */
imux_status submission_start(imux_client *client, const imux_request *request, enum pending_kind kind,
                             struct pending_request **started, struct room_need *need, imux_error *error);
