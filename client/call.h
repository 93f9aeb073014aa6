/* Calls that get a reply. They run one at a time, and let go of the lock while they wait. */
#pragma once

#include "client/connection.h"

/* `name` may be NULL. On success the caller frees `reply->bytes`. */
imux_status call_broker(imux_client *client, enum wire_type type, const char *name, int64_t deadline,
                        struct reply *reply, imux_error *error);

/* The steps of call_broker, for a caller that must keep other calls out for longer than its own. */
imux_status call_lock(imux_client *client, int64_t deadline, imux_error *error);
imux_status call_exchange(struct connection *connection, enum wire_type type, const char *name,
                          int64_t deadline, struct reply *reply, imux_error *error);
void call_unlock(imux_client *client);
