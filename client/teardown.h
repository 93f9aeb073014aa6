/*
 * Gives back what retired connections still have on the GPU. That waits for the user's kernels, so it is put
 * off until a point at which the client's lock can be released.
 */
#pragma once

#include "client/client.h"

/* It lets go of the lock while it waits. */
void teardown_run(imux_client *client);
