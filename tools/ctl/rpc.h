/* Talking to the broker. None of these hangs when it does: the error then tells what it was doing. */
#pragma once

#include "client/infermux.h"
#include "tools/ctl/invocation.h"

/* How long one answer may take: less than the timeout of a command that waits for slow work. */
int rpc_timeout_ms(const struct invocation *invocation);

/* Pass answers to json_decref. */
imux_status rpc_report(const struct invocation *invocation, const char *report, json_t **answer,
                       imux_error *error);

/* The same for a command that is a JSON object, which it takes. */
imux_status rpc_command(const struct invocation *invocation, json_t *command, json_t **answer,
                        imux_error *error);

/* Waits for the whole timeout, as long as the broker answers other questions meanwhile. */
imux_status rpc_slow_command(const struct invocation *invocation, json_t *command, json_t **answer,
                             imux_error *error);

/* Connects as an ordinary client. It fails at once if there is no broker. */
imux_status rpc_connect(const struct invocation *invocation, imux_client **client, imux_error *error);

/* Returns `status`, the outcome of a call that had rpc_timeout_ms, and explains it if it is a timeout. */
imux_status rpc_explain(const struct invocation *invocation, imux_status status, imux_error *error);

/* Writes the IMUX_TIMEOUT of a whole command. `what` did not happen in time. */
imux_status rpc_explain_wait(const struct invocation *invocation, const char *what, imux_error *error);

/* An operand that is a client's ID. It exits after a mistake. */
json_int_t rpc_client_id(const char *operand);
