/* Gives a client its connection, and another after a fork or the broker's restart. */
#pragma once

#include "client/client.h"

/* Reconnects if the connection has ended or is a parent's. It may let go of the lock meanwhile. */
imux_status client_connect_again(imux_client *client, int timeout_ms, imux_error *error);

/* Abandons the current connection and its requests. */
void client_drop_connection(imux_client *client);

/* Notices a broker that has gone while the client was idle. */
void client_poll_if_stale(imux_client *client);
