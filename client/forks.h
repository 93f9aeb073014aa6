/* Keeps a list of the process's clients, so that a forked child finds each unlocked, and disowns it. */
#pragma once

#include "client/client.h"

/* Both without the client's lock. Adding also sets up what its threads wait on. */
void forks_add(imux_client *client);
void forks_remove(imux_client *client);

/* What the broker knows this process by, across its connections. A pid means nothing in another namespace. */
uint64_t forks_sender(void);
