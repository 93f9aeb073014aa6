/* Hands a request that has ended to the user, and takes it back. */
#pragma once

#include "client/pending_request.h"

/* It releases the lock, since it then runs the user's allocator, which may fail the result. */
imux_result *result_deliver(struct pending_request *pending);
