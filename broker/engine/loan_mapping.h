/* Opens and closes the memory that clients lend. For the janitor, without the lock. */
#pragma once

#include "broker/engine/control_request.h"

imux_status lending_lend(struct engine *engine, const struct errand *errand, uint32_t *id, imux_error *error);
imux_status lending_reclaim(struct engine *engine, struct client *client, uint32_t id, imux_error *error);

/* For a retired client. */
void lending_close_all(struct engine *engine, struct client *client);
