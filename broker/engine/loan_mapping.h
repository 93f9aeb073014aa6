/* Maps and unmaps the memory that clients lend. The reclaimer calls these, without the lock. */
#pragma once

#include "broker/engine/control_request.h"

imux_status loan_mapping_open(struct engine *engine, const struct control_request *request, uint32_t *id,
                              imux_error *error);
imux_status loan_mapping_close(struct engine *engine, struct client *client, uint32_t id, imux_error *error);

/* For a client that is being destroyed. */
void loan_mapping_close_all(struct engine *engine, struct client *client);
