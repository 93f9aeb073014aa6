/* Ends requests: by the broker's completions, or all at once when the connection is over. */
#pragma once

#include "client/pending_request.h"

/* Takes what is in the completion ring. A malformed completion ends the connection. */
void completions_take(struct connection *connection);

/* Hangs up, and fails the requests in flight in their order. Only the first call counts. */
void completions_fail_all(struct connection *connection, const imux_error *reason);

/* Drops every request that the user has not collected, without touching the sockets. */
void completions_abandon(imux_client *client);
