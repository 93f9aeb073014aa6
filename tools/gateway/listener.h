/* The listening socket. */
#pragma once

#include "shared/util/error.h"

/* Takes "PORT" on loopback, "HOST:PORT" or "[IPV6]:PORT". */
imux_status listener_open(const char *address, int *listener, imux_error *error);

/* Logs its address, with the port that it really has. */
void listener_announce(int listener);
