/* What a URL's path asks for. */
#pragma once

#include "shared/util/error.h"

enum endpoint {
    ENDPOINT_INFER,
    ENDPOINT_LIVE,
    ENDPOINT_READY,
    ENDPOINT_SERVER,
    ENDPOINT_METRICS,
    ENDPOINT_INDEX,
    ENDPOINT_STATISTICS, /* of one model, or without a name of all */
    ENDPOINT_MODEL,
    ENDPOINT_MODEL_READY,
    ENDPOINT_MODEL_CONFIG,
};

struct route {
    enum endpoint endpoint;
    uint64_t version; /* 0 for whichever is current */
    char model[IMUX_MAX_NAME + 1];
};

/* Takes the path with its percent signs, so that %2F can tell a name's slashes from the path's. */
imux_status route_parse(const char *path, struct route *route, imux_error *error);

imux_status route_check_version(const struct route *route, uint64_t current, imux_error *error);

bool route_wants_post(const struct route *route);
