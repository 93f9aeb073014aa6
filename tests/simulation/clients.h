/* Clients that follow the wire protocol, and check each completion against what they asked. */
#pragma once

#include "tests/simulation/world.h"

/* Each of these picks a client at random, and does nothing if that one cannot. */
void clients_submit(void);
void clients_cancel(void);
void clients_deliver(void); /* its oldest record on the way over nng arrives */
void clients_collect(void);
void clients_die(void);

/* A connected client, which it connects if need be. */
struct client *clients_pick(void);

/* Call it after each step. It notes which version took each request. */
void clients_observe(void);

/* Delivers and collects for all. Returns whether any request is still in flight. */
bool clients_catch_up(void);

/* Checks that the broker holds no output for them, and disconnects them. */
void clients_finish(void);
