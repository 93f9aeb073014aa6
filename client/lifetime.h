/* Makes and frees a client. Every public call on one starts and ends here. */
#pragma once

#include "client/client.h"

/* Takes the lock, and reconnects if need be. On failure the lock is not held. */
imux_status client_enter(imux_client *client, int timeout_ms, imux_error *error);

/* Likewise, for a call that needs no broker: it reconnects only in a forked child. */
imux_status client_enter_offline(imux_client *client, int timeout_ms, imux_error *error);

/* Does any teardown that is due, releases the lock, and frees the client if nothing refers to it any more. */
void client_leave(imux_client *client);
