/* The model under test, and the brokers that serve it. */
#pragma once

#include "tools/bench/options.h"
#include "tools/common/private_broker.h"
#include "tools/common/report.h"

enum { BROKER_TIMEOUT_MS = 10000 };

struct endpoint {
    const char *socket;
    const char *options; /* from the command line; empty if none */
    json_t *status;      /* the broker's report */
    struct private_broker own;
    struct values pids; /* none unless it is our own: another's may be in another namespace */
};

struct target {
    struct endpoint endpoints[MAX_VALUES];
    size_t endpoint_count;
    char name[IMUX_MAX_NAME + 1];
    json_t *model; /* its entry in the models report */
    imux_signature *signature;
};

/* Call target_close whatever it returns. */
imux_status target_open(struct target *target, const struct options *options, imux_error *error);
void target_close(struct target *target);
