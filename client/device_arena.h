/* Leases the client's device arena from the broker, and maps it. */
#pragma once

#include "client/connection.h"

/* Does nothing if it is open. Otherwise it lets go of the lock meanwhile. */
imux_status device_arena_open(imux_client *client, int64_t deadline, imux_error *error);
