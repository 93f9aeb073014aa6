/* The memory that a client has lent, and the requests that read it. Part of the core, but for loans_check. */
#pragma once

#include "broker/core/request.h"

/* Refuses a loan beyond the class's limits. */
imux_status loans_add(struct client *client, struct region *region, uint32_t *id, imux_error *error);

/* Refuses a loan that a request is using. */
imux_status loans_remove(struct client *client, uint32_t id, struct region **region, imux_error *error);

/* Turns an input's place in a loan into its `data`. */
imux_status loans_locate(const struct client *client, imux_tensor *tensor, struct wire_place place,
                         const struct region **region, imux_error *error);

/* Fails if a file that the request has read has shrunk. It needs no lock. */
imux_status loans_check(const struct request *request, imux_error *error);
