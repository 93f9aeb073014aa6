/* A command's answer, as JSON or for people. */
#pragma once

#include "tools/ctl/invocation.h"

typedef void view(json_t *answer);

void output_show(const struct invocation *invocation, json_t *answer, view *print);

/* With --json, prints {"error", "message"}, unless an answer has been shown: there is one document. */
void output_failure(const struct invocation *invocation, imux_status status, const imux_error *error);

/* A string, with control characters and invalid UTF-8 escaped as in the broker's reports. */
PRINTF_LIKE(1) json_t *output_text(const char *format, ...);
