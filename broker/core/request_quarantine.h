/* Holds a request against the crash history. It reads the request's inputs, so it is called without the lock.
 */
#pragma once

#include "broker/core/request.h"

/* If it may run, gives the hash of its inputs, or 0 if one is on the device. If not, writes its failure. */
bool request_passes_quarantine(struct request *request, int64_t now, uint64_t *fingerprint);
