/* What passes from one broker to the next. */
#pragma once

#include "broker/core/quarantine.h"
#include "broker/models/journal.h"
#include "broker/transport/endpoint.h"

struct restart_state {
    struct endpoint endpoint;
    struct journal *journal;
    struct crash_history crash_history;
};
