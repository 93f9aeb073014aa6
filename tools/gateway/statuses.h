/* HTTP's status codes: which one a failure gets, and how often each has been sent. */
#pragma once

#include "tools/gateway/protocol/bytes.h"

unsigned statuses_translate(imux_status status);

/* Only in the loop's thread. */
void statuses_count(unsigned status);
void statuses_write_metrics(struct bytes *out);
